// Package gpulabels derives NVIDIA's node labels, in GPU Feature Discovery's formats, from an agent's report.
// The keys are fixed here, but for the name of a MIG profile, and every value is made a valid label value.
package gpulabels

import (
	"cmp"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/overlay"
)

const (
	// Prefix begins the key of each.
	Prefix    = "nvidia.com/"
	timestamp = Prefix + "gfd.timestamp"
	product   = Prefix + "gpu.product"
)

// Apply brings a Node's labels in line with a report. The timestamp is that of the install,
// since cluster-autoscaler balances only node groups whose labels are equal.
func Apply(node *metav1.ObjectMeta, report *v1alpha1.Report, installed time.Time, besideOperator bool) {
	if len(report.GPUs) == 0 {
		Remove(node)
		return
	}
	wanted := labelsFor(report, node.Labels)
	if wanted[v1alpha1.LabelMIGConfigState] = node.Labels[v1alpha1.LabelMIGConfigState]; !installed.IsZero() {
		wanted[timestamp] = strconv.FormatInt(installed.Unix(), 10)
	}
	// NVIDIA's operator takes each node with NFD's label for its own, and sets gpu.present to false on any other.
	if besideOperator && !metav1.HasLabel(*node, PCIPresent) {
		delete(wanted, Prefix+"gpu.present")
	} else {
		addPCILabel(node)
	}
	overlay.Lay(node, wanted)
}

// Remove takes our labels off a Node, and brings back any that they had replaced.
func Remove(node *metav1.ObjectMeta) {
	overlay.Lift(node, labelsFor(&v1alpha1.Report{}, node.Labels))
	removePCILabel(node)
}

const migStrategy, sharingStrategy = Prefix + "mig.strategy", Prefix + "gpu.sharing-strategy"

// Unshared returns a Node's labels as they would be if its GPUs were all offered whole.
func Unshared(present map[string]string, report *v1alpha1.Report) map[string]string {
	if present[migStrategy] != "mixed" && !strings.Contains(present[product], "-MIG-") && present[sharingStrategy] != timeSlicing && present[sharingStrategy] != mps &&
		present[v1alpha1.LabelMemoryEnforcement] == "" {
		return present
	}
	unshared := maps.Clone(present)
	maps.DeleteFunc(unshared, func(key, _ string) bool { return profileKey.MatchString(key) || key == v1alpha1.LabelMemoryEnforcement })
	if len(report.GPUs) == 0 {
		unshared[product] = sharingSuffix.ReplaceAllString(present[product], "")
		return unshared
	}
	for name, value := range derive(report) {
		if unshared[Prefix+name] = clean(value); value == "" {
			delete(unshared, Prefix+name)
		}
	}
	return unshared
}

// sharingSuffix matches what sharing adds to a product's name.
var sharingSuffix = regexp.MustCompile(`(-MIG-.*|-SHARED)$`)

// WithFacts lays what a report says of the whole GPUs over a Node's labels, which may not have it yet. It also returns the keys
// of the facts that are not known, as before a new GPUNode's first report or while there is no driver.
func WithFacts(present map[string]string, report *v1alpha1.Report) (labels map[string]string, unknown []string) {
	labels = map[string]string{}
	maps.Copy(labels, present)
	// These follow from the policies, so none selects on them.
	delete(labels, migStrategy)
	delete(labels, v1alpha1.LabelMemoryEnforcement)
	_, identified := Representative(report.GPUs)
	for name, value := range derive(report) {
		switch {
		case len(report.GPUs) > 0 && value != "":
			labels[Prefix+name] = clean(value)
		case identified == 0 || strings.HasPrefix(name, "cuda."):
			unknown = append(unknown, Prefix+name)
		}
	}
	if len(report.GPUs) == 0 {
		return labels, append(unknown, PCIPresent)
	}
	labels[PCIPresent] = cmp.Or(labels[PCIPresent], "true")
	return labels, unknown
}

func labelsFor(report *v1alpha1.Report, present map[string]string) map[string]string {
	derived := derive(report)
	if describeOffers(derived, report); derived["gpu.count"] != "" {
		derived["mig.strategy"] = cmp.Or(derived["mig.strategy"], "single") // the default of NVIDIA's operator, which shows on whole GPUs too
	}
	labels := make(map[string]string, len(derived)+2)
	labels[timestamp], labels[v1alpha1.LabelMIGConfigState] = "", ""
	labels[v1alpha1.LabelMemoryEnforcement] = clean(string(weakestEnforcement(report)))
	for key := range present {
		if strings.HasPrefix(key, Prefix+"mig-") && profileKey.MatchString(key) {
			labels[key] = ""
		}
	}
	for name, value := range derived {
		labels[Prefix+name] = clean(value)
	}
	return labels
}

// derive returns every fixed label that we own, for GPUs that are offered whole, with an empty value where the fact is unknown.
func derive(report *v1alpha1.Report) map[string]string {
	gpu, count := Representative(report.GPUs)
	ifKnown := func(value string) string {
		if count == 0 {
			return ""
		}
		return value
	}
	driver := cmp.Or(report.Driver, &v1alpha1.Driver{})
	machine := "unknown"
	if report.Platform != nil && clean(report.Platform.Machine) != "" {
		machine = report.Platform.Machine
	}
	memory := ""
	if gpu.MemoryMiB > 0 {
		memory = strconv.FormatInt(gpu.MemoryMiB, 10)
	}
	derived := map[string]string{
		"mig.strategy":         "",
		"gpu.present":          "true",
		"gpu.machine":          machine,
		"gpu.product":          gpu.Product,
		"gpu.memory":           memory,
		"gpu.family":           family(gpu.ComputeCapability),
		"gpu.compute.major":    part(gpu.ComputeCapability, 0),
		"gpu.compute.minor":    part(gpu.ComputeCapability, 1),
		"gpu.clique":           gpu.Clique,
		"gpu.count":            ifKnown(strconv.Itoa(count)),
		"gpu.mode":             ifKnown(mode(gpu.PCIClass)),
		"gpu.replicas":         ifKnown("1"),
		"gpu.sharing-strategy": ifKnown("none"),
		"mig.capable":          ifKnown(strconv.FormatBool(gpu.MIGCapable)),
		"mps.capable":          ifKnown("false"),
		"vgpu.present":         ifKnown(strconv.FormatBool(gpu.VGPU)),

		"cuda.driver-version.full":     driver.Version,
		"cuda.driver-version.major":    part(driver.Version, 0),
		"cuda.driver-version.minor":    part(driver.Version, 1),
		"cuda.driver-version.revision": part(driver.Version, 2),
		"cuda.driver.major":            part(driver.Version, 0),
		"cuda.driver.minor":            part(driver.Version, 1),
		"cuda.driver.rev":              part(driver.Version, 2),
		"cuda.runtime-version.full":    driver.CUDAVersion,
		"cuda.runtime-version.major":   part(driver.CUDAVersion, 0),
		"cuda.runtime-version.minor":   part(driver.CUDAVersion, 1),
		"cuda.runtime.major":           part(driver.CUDAVersion, 0),
		"cuda.runtime.minor":           part(driver.CUDAVersion, 1),
	}
	for name := range migAttributes(&v1alpha1.MIGDevice{}) {
		derived["gpu."+name] = ""
	}
	return derived
}

// Representative returns a card of the most numerous model, and how many there are: the labels have room
// for one model only. Hidden cards count, or a policy could remove a label that it selects on, and flap.
func Representative(gpus []v1alpha1.GPU) (best v1alpha1.GPU, count int) {
	counts := map[string]int{}
	for _, gpu := range gpus {
		if gpu.UUID == "" {
			continue
		}
		if counts[gpu.Product]++; counts[gpu.Product] > count {
			best, count = gpu, counts[gpu.Product]
		}
	}
	return best, count
}

func part(version string, i int) string {
	if parts := strings.Split(version, "."); i < len(parts) {
		return parts[i]
	}
	return ""
}

func family(computeCapability string) string {
	major, err := strconv.Atoi(part(computeCapability, 0))
	if err != nil {
		return ""
	}
	minor, _ := strconv.Atoi(part(computeCapability, 1))
	switch {
	case major == 7 && minor >= 5:
		return "turing"
	case major == 8 && minor >= 9:
		return "ada-lovelace"
	}
	return cmp.Or(families[major], "undefined")
}

var families = map[int]string{
	1: "tesla", 2: "fermi", 3: "kepler", 5: "maxwell", 6: "pascal", 7: "volta", 8: "ampere",
	9: "hopper", 10: "blackwell", 12: "blackwell", 13: "rubin",
}

func mode(pciClass string) string {
	switch pciClass {
	case "0302":
		return "compute"
	case "0300":
		return "graphics"
	}
	return "unknown"
}

func clean(value string) string {
	value = strings.Map(func(r rune) rune {
		if r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)) || strings.ContainsRune("-_. ", r) {
			return r
		}
		return -1
	}, value)
	if strings.Contains(value, " ") {
		value = strings.Join(strings.Fields(value), "-")
	}
	return strings.Trim(value[:min(len(value), validation.LabelValueMaxLength)], "-_.")
}
