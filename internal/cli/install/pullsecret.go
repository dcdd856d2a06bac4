package install

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	dockerconfig "github.com/docker/cli/cli/config"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cli/connect"
)

const pullSecretName = v1alpha1.AppName + "-pull"

// pullSecret is made beside the Helm release, whose records would otherwise keep every password there has been.
func pullSecret(namespace string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: pullSecretName, Namespace: namespace, Labels: v1alpha1.ComponentLabels("pull-secret")},
		Type:       corev1.SecretTypeDockerConfigJson,
	}
}

func withPullSecret(values Values) Values {
	secrets, isList := values["imagePullSecrets"].([]any)
	ours := func(secret any) bool {
		fields, _ := secret.(map[string]any)
		return fields["name"] == pullSecretName
	}
	// What is no list is left for the schema to refuse.
	if (isList || values["imagePullSecrets"] == nil) && !slices.ContainsFunc(secrets, ours) {
		values["imagePullSecrets"] = append(slices.Clone(secrets), map[string]any{"name": pullSecretName})
	}
	return values
}

// tokenLifetimes is keyed by the user name that goes with the short-lived tokens of ECR, Google's registries and ACR.
var tokenLifetimes = map[string]string{
	"AWS": "after 12 hours", "oauth2accesstoken": "within an hour", "_dcgcloud_token": "within an hour", "00000000-0000-0000-0000-000000000000": "after 3 hours",
}

// PullLogin returns a Docker configuration with one registry's login from another, and none of its other secrets.
func PullLogin(dockerConfig []byte, registry string) ([]byte, error) {
	config, err := dockerconfig.LoadFromReader(bytes.NewReader(dockerConfig))
	if err != nil {
		return nil, errors.New("it is not a Docker config.json, as `docker login` writes") // the parser's error may quote a secret
	}
	found, err := config.GetAuthConfig(registry)
	if err != nil {
		return nil, fmt.Errorf("its credential helper failed: %w", err)
	}
	if found.Username == "" || found.Password == "" {
		return nil, fmt.Errorf("it has no name and password for %s: run `docker login %[1]s` with an account that may pull", registry)
	}
	// Nodes would pull today, and fail at the first reboot or new node after that.
	if lifetime := tokenLifetimes[found.Username]; lifetime != "" {
		return nil, fmt.Errorf("its login for %s is a token that expires %s: let the nodes' own cloud identity pull, and leave this flag out, "+
			"or name a Secret that something renews with --set imagePullSecrets[0].name=NAME", registry, lifetime)
	}
	type login struct {
		Auth string `json:"auth"`
	}
	return json.Marshal(struct {
		Auths map[string]login `json:"auths"`
	}{map[string]login{registry: {base64.StdEncoding.EncodeToString([]byte(found.Username + ":" + found.Password))}}})
}

// ApplyPullSecret stores a login, and returns what puts the earlier one back.
func ApplyPullSecret(ctx context.Context, cluster *connect.Cluster, login []byte) (undo func(context.Context) error, err error) {
	wanted, before := pullSecret(cluster.Namespace), &corev1.Secret{}
	wanted.Data = map[string][]byte{corev1.DockerConfigJsonKey: login}
	switch err := cluster.Get(ctx, client.ObjectKeyFromObject(wanted), before); {
	case apierrors.IsNotFound(err):
		return func(ctx context.Context) error { return cluster.Delete(ctx, wanted) }, cluster.Create(ctx, wanted)
	case err != nil:
		return nil, err
	case !v1alpha1.IsOurs(before):
		return nil, fmt.Errorf("the Secret %s is not gpuwright's: delete it, or name it in imagePullSecrets and leave out --pull-secret-file", pullSecretName)
	}
	after := before.DeepCopy()
	after.Data = wanted.Data
	return func(ctx context.Context) error {
		after.Data = before.Data
		return cluster.Update(ctx, after)
	}, cluster.Update(ctx, after)
}
