package inventory

import (
	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// maxHandlers is the API's limit.
const maxHandlers = 64

// Report words the survey for the API, with each GPU's state under these rules.
func (s *Survey) Report(rules []v1alpha1.GPURule, injection *v1alpha1.Injection) v1alpha1.Report {
	report := v1alpha1.Report{Platform: &s.Platform, Kubelet: &s.Kubelet.Kubelet, Injection: injection, Blocker: s.Blocker}
	for i := range s.Cards {
		card := &s.Cards[i]
		gpu := card.GPU
		switch {
		case card.HiddenBy(rules):
			gpu.State, gpu.Problem = v1alpha1.GPUHidden, nil
		case s.Blocker != nil || card.Problem != nil || card.Probed == nil:
			gpu.State = v1alpha1.GPUUnhealthy
		default:
			gpu.State = v1alpha1.GPUHealthy
		}
		report.GPUs = append(report.GPUs, gpu)
	}
	if s.LoadedDriver != "" {
		report.Driver = &v1alpha1.Driver{Version: text.Line(s.LoadedDriver, maxFact)}
		if s.Driver != nil {
			report.Driver.CUDAVersion, report.Driver.LibraryDir = s.Driver.CUDAVersion, s.Driver.LibraryDir
		}
	}
	if s.Runtime == nil {
		if s.RuntimeError != nil {
			where := ""
			if s.overrides.RuntimeSocket != "" {
				where = " at the socket that a GPUPolicy names"
			}
			report.Warnings = append(report.Warnings, *findings.New(v1alpha1.ReasonRuntimeUnreachable, "The container runtime could not be asked%s: %v", where, s.RuntimeError))
		}
		return report
	}
	report.Runtime = &v1alpha1.Runtime{Name: text.Line(s.Runtime.Name, maxFact), Version: text.Line(s.Runtime.Version, maxFact), Socket: s.Runtime.Socket}
	report.Runtime.DefaultHandler = text.Line(s.Runtime.DefaultHandler, maxFact)
	for _, handler := range s.Runtime.Handlers[:min(len(s.Runtime.Handlers), maxHandlers)] {
		report.Runtime.Handlers = append(report.Runtime.Handlers, text.Line(handler, maxFact))
	}
	if s.Runtime.NVIDIAHandler != "" {
		report.Warnings = append(report.Warnings, *findings.New(v1alpha1.ReasonIsolationNotEnforced,
			"The default handler %q is NVIDIA's runtime, so a pod that requests no GPU can take any by setting NVIDIA_VISIBLE_DEVICES", s.Runtime.NVIDIAHandler))
	}
	return report
}
