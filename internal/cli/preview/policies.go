package preview

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	yamlutil "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// Parse returns the GPUPolicies in YAML or JSON. It passes over other kinds, which a file for `kubectl apply` may hold too.
func Parse(content []byte) (policies []v1alpha1.GPUPolicy, err error) {
	documents := yamlutil.NewYAMLReader(bufio.NewReader(bytes.NewReader(content)))
	for number := 1; ; number++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			policies, err = appendPolicies(policies, document)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
	}
	if len(policies) == 0 {
		return nil, errors.New("it holds no GPUPolicy")
	}
	return policies, nil
}

func appendPolicies(policies []v1alpha1.GPUPolicy, document []byte) (_ []v1alpha1.GPUPolicy, err error) {
	var head struct {
		metav1.TypeMeta `json:",inline"`
		Items           []runtime.RawExtension `json:"items"`
	}
	if err := yaml.Unmarshal(document, &head); err != nil {
		return nil, err
	}
	for _, item := range head.Items { // as `kubectl get -o yaml` writes
		if policies, err = appendPolicies(policies, item.Raw); err != nil {
			return nil, err
		}
	}
	if head.Kind != "GPUPolicy" {
		return policies, nil
	}
	if head.APIVersion != v1alpha1.GroupVersion.String() {
		return nil, fmt.Errorf("a GPUPolicy's apiVersion is %s, not %q", v1alpha1.GroupVersion, head.APIVersion)
	}
	var policy v1alpha1.GPUPolicy
	// By way of JSON, as kubectl goes: YAML's own decoder would take the number 580.10 for the version "580.1".
	asJSON, err := yaml.YAMLToJSONStrict(document)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(asJSON))
	decoder.DisallowUnknownFields()
	if err = checkDurations(asJSON); err != nil {
		return nil, err
	}
	err = decoder.Decode(&policy)
	if wrong, known := errors.AsType[*json.UnmarshalTypeError](err); known && wrong.Type.Kind() == reflect.String {
		return nil, fmt.Errorf("%s has to be text, and is a %s: put it in quotes", strings.ReplaceAll(wrong.Field, "DriverChoice.", ""), wrong.Value)
	}
	return append(policies, policy), err
}

// checkDurations names the field, which the error of metav1.Duration does not.
func checkDurations(asJSON []byte) error {
	var policy struct {
		Spec struct {
			Maintenance struct {
				EvictAfter, DrainTimeout json.RawMessage
				Windows                  []struct{ Duration json.RawMessage }
			}
		}
	}
	_ = json.Unmarshal(asJSON, &policy) // the full decoding reports a wrong shape
	rules := policy.Spec.Maintenance
	fields := map[string]json.RawMessage{"evictAfter": rules.EvictAfter, "drainTimeout": rules.DrainTimeout}
	for i, window := range rules.Windows {
		fields[fmt.Sprintf("windows[%d].duration", i)] = window.Duration
	}
	for name, value := range fields {
		if value != nil && json.Unmarshal(value, new(*metav1.Duration)) != nil {
			return fmt.Errorf("spec.maintenance.%s is %s, and must be a duration in h, m or s, such as 90m or 48h", name, value)
		}
	}
	return nil
}

// validate has the API server judge a policy as it would an apply, and store nothing.
func validate(ctx context.Context, cluster client.Client, policy *v1alpha1.GPUPolicy) error {
	trial := &v1alpha1.GPUPolicy{ObjectMeta: metav1.ObjectMeta{Name: policy.Name}, Spec: policy.Spec}
	return client.IgnoreAlreadyExists(cluster.Create(ctx, trial, client.DryRunAll))
}
