package nvidiaconfig

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

func convert(t *testing.T, contents ...string) *Result {
	t.Helper()
	var files []File
	for i, content := range contents {
		files = append(files, File{fmt.Sprintf("file%d.yaml", i), []byte(content)})
	}
	result, err := Convert(files)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

const fourSlices = "{version: v1, sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}}"

func TestTheLastPolicy(t *testing.T) {
	for input, want := range map[string]string{
		"nfd: {enabled: false}":                     "{}",
		"driver: {enabled: no, version: 550.90.07}": "{driver: {mode: Host}}",
		"driver: {enabled: no}\n---\n{apiVersion: nvidia.com/v1alpha1, kind: NVIDIADriver, spec: {version: 550.90.07}}": "{driver: {mode: Host}}",
		"driver: {version: 570.10}":                                   "{driver: {version: '570.10'}}",
		"driver: {version: 570, usePrecompiled: yes}":                 "{driver: {version: '570', precompiled: true}}",
		`{"driver": {"version": 570.10}, "global": "\ud83d\ude00\/"}`: "{driver: {version: '570.10'}}",
		"driver: {useOpenKernelModules: true}":                        "{driver: {kernelModule: Open}}",
		"driver: {upgradePolicy: {maxParallelUpgrades: 0, maxUnavailable: 10%, waitForCompletion: {podSelector: a=b}}}": "{maintenance: {maxUnavailable: 10%, drain: Wait}}",
		"devicePlugin: {args: [--mig-strategy=mixed]}":                                                                  "{migConfigNaming: Mixed}",
		"gpuCluster: {deployCR: true}":                                                                                  "{allocation: DRA}",
		"USER-SUPPLIED VALUES:\ngpu-operator: {mig: {strategy: mixed}}":                                                 "{migConfigNaming: Mixed}",
		"{kind: HelmChart, spec: {valuesContent: 'mig: {strategy: mixed}'}}":                                            "{migConfigNaming: Mixed}",
		"mig: {strategy: mixed}\n---\nmig: {strategy: single}":                                                          "{}",
		"gfd: &off {enabled: false}\ndriver: {<<: *off}":                                                                "{driver: {mode: Host}}",
		"{version: v1, flags: {migStrategy: mixed}}":                                                                    "{migConfigNaming: Mixed}",
		"{version: v1, flags: {migStrategy: mixed}}\n---\nmig: {strategy: single}":                                      "{}",
		fourSlices: "{gpus: [{timeSlicing: {replicas: 4}}]}",
		"{kind: ConfigMap, metadata: {name: m}, data: {nvidia.conf: NVreg_A=1}}\n---\ndriver: {kernelModuleConfig: {name: m}}": "{driver: {moduleParameters: {nvidia: [NVreg_A=1]}}}",
		"{apiVersion: nvidia.com/v1alpha1, kind: NVIDIADriver, spec: {version: 550.90.07, nodeSelector: {old: true}}}":         "{nodeSelector: {matchLabels: {old: 'true'}}, driver: {version: 550.90.07}}",
		"mig-configs: {all-1g.10gb: [{devices: all, mig-enabled: true, mig-devices: {1g.10gb: 7}}]}":                           "{}",
		"mig-configs: {all-1g.10gb: [{devices: all, mig-enabled: true, mig-devices: {1g.10gb: 5}}]}":                           "{nodeSelector: {matchLabels: {nvidia.com/mig.config: all-1g.10gb}}, gpus: [{mig: {1g.10gb: 5}, migNaming: Single}]}",
	} {
		var wanted v1alpha1.GPUPolicySpec
		if err := yaml.UnmarshalStrict([]byte(want), &wanted); err != nil {
			t.Fatal(err)
		}
		result := convert(t, input)
		got := result.Policies[len(result.Policies)-1].Spec
		if got.Priority = 0; !cmp.Equal(wanted, got) || result.Count(NotSupported, Unknown) > 0 {
			t.Errorf("%s\n%s%+v", input, cmp.Diff(wanted, got), result.Settings)
		}
	}
}

func TestWhatNeedsAttention(t *testing.T) {
	for input, want := range map[string]string{
		"dcgmExporter: {args: [-f, my.csv]}":                                               "NotSupported dcgmExporter.args",
		"dcgmExporter: {env: [{name: DCGM_HPC_JOB_MAPPING_DIR, value: /a}]}":               "NotSupported dcgmExporter.env[DCGM_HPC_JOB_MAPPING_DIR]",
		"gds: {enabled: true}":                                                             "NotSupported gds.enabled",
		"driver: {rdma: {enabled: true}}":                                                  "NotSupported driver.rdma.enabled",
		"driver: {licensingConfig: {secretName: s}}":                                       "NotSupported driver.licensingConfig.secretName",
		"vgpuManager: {enabled: true}":                                                     "NotSupported vgpuManager.enabled",
		"sandboxWorkloads: {enabled: true}":                                                "NotSupported sandboxWorkloads.enabled",
		"{version: v1, sharing: {mps: {resources: [a]}}}":                                  "NotSupported sharing.mps",
		"driver: {version: 550.90.07-grid}":                                                "NotSupported driver.version",
		"driver: {enabled: maybe}":                                                         "NotSupported driver.enabled",
		"devicePlugin: {config: {name: elsewhere}}":                                        "NotSupported devicePlugin.config.name",
		"driver: {useNvidiaDriverCRD: true}":                                               "NotSupported driver.useNvidiaDriverCRD",
		"toolkit: {enabeld: true}":                                                         "Unknown toolkit.enabeld",
		"driver.enabled: false":                                                            "Unknown driver.enabled",
		"driver: false":                                                                    "Unknown driver",
		"devicePlugin: {env: [{name: NEW, value: x}]}":                                     "Unknown devicePlugin.env[NEW]",
		"{kind: Secret, data: {a: b}}":                                                     "Unknown kind",
		"mig-configs: {a: [{devices: all, mig-enabled: true, mig-devices: {3g.40gb: 3}}]}": "NotSupported mig-configs.a[0].mig-devices",
	} {
		settings := convert(t, input).Settings
		if !slices.ContainsFunc(settings, func(s Setting) bool { return string(s.Outcome)+" "+s.Path == want }) {
			t.Errorf("%s: want %s in %+v", input, want, settings)
		}
	}
}

func TestNoSecretIsPrinted(t *testing.T) {
	for _, input := range []string{
		"driver: {env: [{name: HTTPS_PROXY, value: 'http://me:hunter2@proxy'}, {name: TOKEN, value: hunter2}]}",
		"driver: {repository: 'me:hunter2@registry.example.com', args: [hunter2], password: hunter2}",
		"devicePlugin: {args: [--token=hunter2, hunter2]}",
		"extraObjects: [{kind: Secret, stringData: {password: hunter2}}]",
		"password: *hunter2",
	} {
		result, err := Convert([]File{{"f", []byte(input)}})
		if printed, _ := json.Marshal(result); strings.Contains(fmt.Sprint(string(printed), err), "hunter2") {
			t.Errorf("%s: %s, %v", input, printed, err)
		}
	}
}

func TestWhatCannotBeRead(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x]\n"
	for i := range 20 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d]\n", i+1, i)
	}
	for input, want := range map[string]string{
		"": "no settings", "just words": "keys and values", "a: [": "line 1", "a:\n\tb: c": "not tabs", "a: {{ .Values.a }}": "render it first", bomb: "too large", "a: &a [*a]": "too deeply",
	} {
		if _, err := Convert([]File{{"f", []byte(input)}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", input, err, want)
		}
	}
}

func FuzzConvert(f *testing.F) {
	sample, err := os.ReadFile("testdata/values.yaml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sample)
	f.Add([]byte(fourSlices + "\n---\nmig-configs: {a: [{devices: [0], mig-enabled: true, mig-devices: {1g.5gb: 1}}]}"))
	f.Add([]byte("{kind: List, items: [{apiVersion: nvidia.com/v1, kind: NVIDIADriver, spec: &s {nodeSelector: {a: b}}}, {kind: HelmRelease, spec: {values: {driver: *s}}}]}"))
	f.Add([]byte("extraObjects: [{kind: ConfigMap, data: {a: '" + fourSlices + "'}}]"))
	f.Fuzz(func(t *testing.T, content []byte) {
		result, err := Convert([]File{{"f", content}})
		if err != nil {
			return
		}
		if again, _ := Convert([]File{{"f", content}}); !cmp.Equal(result, again) {
			t.Errorf("two runs differ: %s", cmp.Diff(result, again))
		}
		if err := checkPolicies(result.Policies); err != nil {
			t.Error(err)
		}
	})
}
