package gpusim

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/gpuwright/gpuwright/lab/gpusim/driver"
	"github.com/gpuwright/gpuwright/lab/gpusim/userspace"
)

// ControlUsage lists the commands that [Control] takes.
const ControlUsage = `  status                             print the driver's state as JSON
  INDEX lost                         the GPU falls off the bus
  INDEX hang                         calls about the GPU block
  INDEX slow DURATION                calls about the GPU take this long
  INDEX oom                          all of the GPU's memory is taken
  INDEX corrupt                      copies from the GPU return wrong data
  INDEX compute-mode MODE            default, exclusive or prohibited
  INDEX heal                         undo all of the above
  INDEX bind DRIVER                  hand the GPU to nouveau, vfio-pci or nvidia
  renumber                           rotate the GPUs' device minors
  driver VERSION [--libraries-only]  install or replace the driver, or all but its loaded module
  kernel RELEASE                     later boots claim to run this kernel
  quirk VERSION QUIRK                that driver, from an image, fails to compile, to load or to do cuda;
                                     or its build or its loading waits (stall, freeze); or full-size, or none
INDEX counts from 0 in PCI address order.`

// command is one of the types below.
type command interface{ isCommand() }

type (
	statusCommand   struct{}
	renumberCommand struct{}
	driverCommand   struct {
		version       userspace.Version
		librariesOnly bool
	}
	quirkCommand struct {
		version userspace.Version
		quirk   driver.Quirk
	}
	kernelCommand struct{ release string }
	bindCommand   struct {
		index        int
		kernelDriver string
	}
	injectCommand struct {
		index  int
		change func(*driver.Conditions)
	}
)

func (statusCommand) isCommand()   {}
func (renumberCommand) isCommand() {}
func (driverCommand) isCommand()   {}
func (quirkCommand) isCommand()    {}
func (kernelCommand) isCommand()   {}
func (bindCommand) isCommand()     {}
func (injectCommand) isCommand()   {}

var errUnknownCommand = errors.New("unknown GPU command")

func parseCommand(words []string) (command, error) {
	cmd, err := parseWords(words)
	if errors.Is(err, errUnknownCommand) {
		return nil, fmt.Errorf("%w %q; the commands are:\n%s", err, strings.Join(words, " "), ControlUsage)
	}
	return cmd, err
}

func parseWords(words []string) (command, error) {
	switch {
	case len(words) == 1 && words[0] == "status":
		return statusCommand{}, nil
	case len(words) == 1 && words[0] == "renumber":
		return renumberCommand{}, nil
	case len(words) < 2 || len(words) > 3:
		return nil, errUnknownCommand
	case words[0] == "kernel" && len(words) == 2:
		return kernelCommand{words[1]}, nil
	case words[0] == "quirk" && len(words) == 3:
		version, err := userspace.ParseVersion(words[1])
		return quirkCommand{version, driver.Quirk(words[2])}, err
	case words[0] == "driver" && (len(words) == 2 || words[2] == "--libraries-only"):
		version, err := userspace.ParseVersion(words[1])
		return driverCommand{version: version, librariesOnly: len(words) == 3}, err
	}
	index, err := strconv.Atoi(words[0])
	if err != nil {
		return nil, errUnknownCommand
	}
	if words[1] == "bind" && len(words) == 3 {
		return bindCommand{index: index, kernelDriver: words[2]}, nil
	}
	change, err := parseChange(words[1], words[2:])
	return injectCommand{index: index, change: change}, err
}

var plainChanges = map[string]func(*driver.Conditions){
	"lost":    func(c *driver.Conditions) { c.Lost = true },
	"hang":    func(c *driver.Conditions) { c.Hung = true },
	"oom":     func(c *driver.Conditions) { c.OutOfMemory = true },
	"corrupt": func(c *driver.Conditions) { c.Corrupt = true },
	"heal":    func(c *driver.Conditions) { *c = driver.Conditions{} },
}

func parseChange(name string, arguments []string) (func(*driver.Conditions), error) {
	switch {
	case name == "xid":
		return nil, errors.New("the simulated driver does not raise XID errors: use lost, hang or corrupt to break a GPU")
	case name == "slow" && len(arguments) == 1:
		delay, err := time.ParseDuration(arguments[0])
		if err != nil || delay < 0 {
			return nil, fmt.Errorf("invalid duration %q: write one like 500ms or 2s", arguments[0])
		}
		return func(c *driver.Conditions) { c.Delay = delay }, nil
	case name == "compute-mode" && len(arguments) == 1:
		mode, err := driver.ParseComputeMode(arguments[0])
		return func(c *driver.Conditions) { c.ComputeMode = mode }, err
	case plainChanges[name] != nil && len(arguments) == 0:
		return plainChanges[name], nil
	default:
		return nil, errUnknownCommand
	}
}
