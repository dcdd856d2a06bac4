// Package connect connects the CLI to a cluster.
package connect

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/discovery"
	builtin "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

const (
	connectTimeout = 10 * time.Second
	requestTimeout = time.Minute
)

// OldestVersion is the oldest Kubernetes that gpuwright runs on.
var OldestVersion = version.MajorMinor(1, 30)

// Cluster is a cluster that has answered.
type Cluster struct {
	client.Client
	Flags   *genericclioptions.ConfigFlags
	Config  *rest.Config
	Version *version.Version
	// Namespace is gpuwright's.
	Namespace string
}

// Connect reaches the cluster that kubectl would, or says in one sentence why it cannot.
func Connect(ctx context.Context, flags *genericclioptions.ConfigFlags, namespace string) (*Cluster, error) {
	loader := flags.ToRawKubeConfigLoader()
	// With no configuration at all the client would try localhost:8080, and blame that.
	if raw, err := loader.RawConfig(); err == nil && len(raw.Clusters) == 0 && *flags.APIServer == "" {
		if _, err := rest.InClusterConfig(); err != nil {
			return nil, errors.New("no cluster is configured: set KUBECONFIG, or pass --kubeconfig")
		}
	}
	config, err := flags.ToRESTConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("the kubeconfig selects no cluster: pass --context")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	config.QPS = -1
	if config.Timeout == 0 {
		config.Timeout = requestTimeout
	}
	serverVersion, err := askVersion(ctx, config)
	if apierrors.IsUnauthorized(err) {
		return nil, fmt.Errorf("the cluster at %s rejects your credentials: log in again, or choose another --context", config.Host)
	}
	if err != nil {
		if request, ok := errors.AsType[*url.Error](err); ok {
			err = request.Err
		}
		return nil, fmt.Errorf("cannot reach the cluster at %s (%w): check that it is up, and KUBECONFIG and --context", config.Host, err)
	}

	scheme := runtime.NewScheme()
	if err := errors.Join(builtin.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	typed, err := client.New(config, client.Options{Scheme: scheme})
	return &Cluster{Client: typed, Flags: flags, Config: config, Version: serverVersion, Namespace: namespace}, err
}

func askVersion(ctx context.Context, config *rest.Config) (*version.Version, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	server, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	info, err := server.ServerVersionWithContext(ctx)
	if err != nil {
		return nil, err
	}
	return version.ParseGeneric(info.GitVersion)
}
