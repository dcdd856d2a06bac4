package driver

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpuwright/gpuwright/lab/gpusim/mig"
)

// CreationFailures has a GPU make After more instances, of either kind, and then refuse Count of them.
type CreationFailures struct{ After, Count int }

// FailCreations lasts until it is used up, the GPU is healed or the node reboots.
func (d *Driver) FailCreations(index int, failures CreationFailures) error {
	return d.editGPU(index, func(g *gpu) error {
		if g.model.MIG == nil {
			return fmt.Errorf("MIG is not simulated on the %s: use an A30, an A100 or an H100", g.model.Name)
		}
		g.failures = failures
		return nil
	})
}

// admitCreation comes after every other check of a new instance.
func (g *gpu) admitCreation() error {
	switch {
	case g.failures.After > 0:
		g.failures.After--
	case g.failures.Count > 0:
		g.failures.Count--
		return errNoResources
	}
	g.instancesCreated++
	return nil
}

func engineFields(engines mig.Engines) fields {
	return fields{"copy": engines.Copy, "decoders": engines.Decoders, "jpeg": engines.JPEG, "ofa": engines.OFA}
}

// profile finds the one that the first argument names.
func (c call) profile(find func(*mig.Card, int) (mig.Profile, bool)) (mig.Profile, error) {
	const firstToListWithMIGOff = "550"
	if card := c.gpu.model.MIG; card != nil && (c.mig().Enabled || c.driver.state.ModuleVersion >= firstToListWithMIGOff) {
		if profile, found := find(card, int(c.arguments[0])); found {
			return profile, nil
		}
	}
	return mig.Profile{}, errUnsupported
}

func (c call) profileByIndex() (fields, error) { return c.describeProfile((*mig.Card).ByIndex) }

func (c call) profileByID() (fields, error) { return c.describeProfile((*mig.Card).ByID) }

func (c call) describeProfile(find func(*mig.Card, int) (mig.Profile, bool)) (fields, error) {
	p, err := c.profile(find)
	if err != nil {
		return nil, err
	}
	reply := engineFields(p.Engines)
	reply["id"], reply["name"], reply["slices"], reply["size"] = p.ID, p.Name, p.Slices, p.Size
	reply["instances"], reply["multiprocessors"], reply["mebibytes"] = c.gpu.model.MIG.ReportedInstances(p), p.Multiprocessors, p.MemoryMiB
	reply["migEnabled"], reply["remaining"] = c.mig().Enabled, c.gpu.model.MIG.Remaining(c.mig().layout(), p.Name)
	reply["count"] = len(p.Starts)
	for i, start := range p.Starts {
		reply[fmt.Sprint("start", i)] = start
	}
	return reply, nil
}

func (c call) createInstance() (fields, error) {
	p, err := c.profile((*mig.Card).ByID)
	if err != nil || !c.mig().Enabled {
		return nil, errUnsupported
	}
	placed, fits := c.gpu.model.MIG.Place(c.mig().layout(), p.Name)
	if !fits {
		return nil, errNoResources
	}
	return c.addInstance(p, placed.Start)
}

func (c call) createInstanceAt() (fields, error) {
	p, err := c.profile((*mig.Card).ByID)
	start, size := int(c.arguments[1]), int(c.arguments[2])
	switch {
	case err != nil || !c.mig().Enabled:
		return nil, errUnsupported
	case size != p.Size || !slices.Contains(p.Starts, start):
		return nil, errInvalid
	case c.gpu.model.MIG.Check(append(c.mig().layout(), mig.Placed{Profile: p.Name, Start: start})) != nil:
		return nil, errNoResources
	}
	return c.addInstance(p, start)
}

func (c call) addInstance(p mig.Profile, start int) (fields, error) {
	if err := c.gpu.admitCreation(); err != nil {
		return nil, err
	}
	state, instance := c.mig(), GPUInstance{handle: c.driver.newID(), ID: c.gpu.model.MIG.InstanceID(p, start), profile: p, start: start}
	state.Instances = append(slices.Clone(state.Instances), instance)
	slices.SortFunc(state.Instances, func(a, b GPUInstance) int { return cmp.Compare(a.ID, b.ID) })
	return c.instanceFields(instance), c.driver.setMIG(c.gpu, state)
}

// instance finds the one whose handle is the first argument.
func (c call) instance() (GPUInstance, error) {
	for _, instance := range c.mig().Instances {
		if instance.handle == c.arguments[0] {
			return instance, nil
		}
	}
	return GPUInstance{}, errInvalid
}

func (c call) instanceFields(i GPUInstance) fields {
	computeProfiles := c.gpu.model.MIG.ComputeProfiles(i.profile)
	return fields{
		"handle": i.handle, "id": i.ID, "profile": i.profile.ID, "start": i.start, "size": i.profile.Size,
		"wholeProfile": computeProfiles[len(computeProfiles)-1].ID,
	}
}

func (c call) describeInstance() (fields, error) {
	instance, err := c.instance()
	if err != nil {
		return nil, err
	}
	return c.instanceFields(instance), nil
}

func (c call) listInstances() (fields, error) {
	if !c.mig().Enabled {
		return nil, errUnsupported
	}
	var items []fields
	for _, instance := range c.mig().Instances {
		items = append(items, c.instanceFields(instance))
	}
	return listReply(items), nil
}

func (c call) destroyInstance() (fields, error) {
	state := c.mig()
	instance, err := c.instance()
	if err != nil {
		return nil, err
	}
	if len(state.devicesIn(instance)) > 0 {
		return nil, errBusy
	}
	state.Instances = slices.DeleteFunc(slices.Clone(state.Instances), func(other GPUInstance) bool { return other.handle == instance.handle })
	return fields{}, c.driver.setMIG(c.gpu, state)
}
