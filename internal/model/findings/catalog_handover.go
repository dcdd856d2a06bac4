package findings

import api "github.com/gpuwright/gpuwright/api/v1alpha1"

var handoverSection = Section{"Beside NVIDIA's operator", []Entry{
	{api.ReasonLeftToNVIDIA, Disabled, "NVIDIA's operator has its device plugin on the node, so gpuwright stands aside, also while that plugin is down. `gpuwright takeover` moves the node. One that is taken over shows this while the operator replaces its driver.", ""},
	{api.ReasonWaitingForNVIDIADriver, Waiting, "The node's driver is to come from NVIDIA's driver pod. If that pod is broken or gone for good, `gpuwright takeover --retire` gives the node a driver of gpuwright's.", ""},
	{api.ReasonRetiringNVIDIAPods, Waiting, "The GPUs are out of service while NVIDIA's toolkit and driver pods stop.", ""},
	{api.ReasonHandoverFailed, Failed, "NVIDIA's toolkit and driver pods have been retired and the GPUs do not all work again, or their driver has not come back in time.",
		"clear the cause, after which the node recovers by itself, or go back with `gpuwright handback` or `gpuwright takeover --retire`"},
}}
