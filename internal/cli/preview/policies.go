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
	err = decoder.Decode(&policy)
	if wrong, known := errors.AsType[*json.UnmarshalTypeError](err); known && wrong.Type.Kind() == reflect.String {
		return nil, fmt.Errorf("%s has to be text, and is a %s: put it in quotes", strings.ReplaceAll(wrong.Field, "DriverChoice.", ""), wrong.Value)
	}
	return append(policies, policy), err
}

// validate has the API server judge a policy as it would an apply, and store nothing.
func validate(ctx context.Context, cluster client.Client, policy *v1alpha1.GPUPolicy) error {
	trial := &v1alpha1.GPUPolicy{ObjectMeta: metav1.ObjectMeta{Name: policy.Name}, Spec: policy.Spec}
	return client.IgnoreAlreadyExists(cluster.Create(ctx, trial, client.DryRunAll))
}
