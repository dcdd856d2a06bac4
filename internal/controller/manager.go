// Package controller runs the cluster-wide half of gpuwright.
package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/apiclient"
	"github.com/gpuwright/gpuwright/internal/controller/agentpods"
	"github.com/gpuwright/gpuwright/internal/controller/deviceclass"
	"github.com/gpuwright/gpuwright/internal/controller/driverpods"
	"github.com/gpuwright/gpuwright/internal/controller/maintenance"
	"github.com/gpuwright/gpuwright/internal/controller/nodes"
	"github.com/gpuwright/gpuwright/internal/controller/policystatus"
	"github.com/gpuwright/gpuwright/internal/controller/reconciling"
	"github.com/gpuwright/gpuwright/internal/controller/runtimeclass"
	"github.com/gpuwright/gpuwright/internal/controller/trim"
	"github.com/gpuwright/gpuwright/internal/model/budget"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// leaseRenewDeadline is controller-runtime's default.
const leaseRenewDeadline = 10 * time.Second

// Config is what the chart tells the controller.
type Config struct {
	Namespace string
	// NodeSelector matches the nodes that the agent's DaemonSet covers.
	NodeSelector                  labels.Selector
	HealthAddress, MetricsAddress string
	// DriverImage is the repository for policies that name none.
	DriverImage string
	// MaxUnavailable caps the nodes in maintenance.
	MaxUnavailable int
	Breaker        budget.Breaker
	// MayBypassRuntimeClass is true where the chart has made its mutating admission policy.
	MayBypassRuntimeClass bool
}

// Run works until stop ends and another controller can take over.
func Run(stop context.Context, restConfig *rest.Config, config Config) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	defer cancel()
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), appsv1.AddToScheme(scheme), nodev1.AddToScheme(scheme), policyv1.AddToScheme(scheme),
		resourcev1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return err
	}
	own := map[string]cache.Config{config.Namespace: {}}
	named := func(name string) fields.Selector { return fields.OneTermEqualSelector("metadata.name", name) }
	onNodes, err := labels.Parse(fmt.Sprintf("%s=%s,%s in (%s,%s)", v1alpha1.LabelName, v1alpha1.AppName, v1alpha1.LabelComponent, v1alpha1.ComponentAgent, v1alpha1.ComponentDriver))
	if err != nil {
		return err
	}
	restConfig.QPS = -1 // the API server's priority and fairness paces us
	restConfig.Wrap(new(apiclient.Outages).Wrap)
	pod, err := os.Hostname()
	if err != nil {
		return err
	}
	// With the pod as its holder, a controller that was killed has the lease again at once. No queue is guarded without it.
	lease, err := resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, config.Namespace, v1alpha1.AppName,
		resourcelock.ResourceLockConfig{Identity: pod}, restConfig, leaseRenewDeadline)
	if err != nil {
		return err
	}
	manager, err := ctrl.NewManager(restConfig, ctrl.Options{
		Scheme:                              scheme,
		Metrics:                             metrics.Options{BindAddress: config.MetricsAddress},
		HealthProbeBindAddress:              config.HealthAddress,
		LeaderElection:                      true,
		LeaderElectionID:                    v1alpha1.AppName,
		LeaderElectionResourceLockInterface: lease,
		RenewDeadline:                       new(leaseRenewDeadline),
		LeaderElectionReleaseOnCancel:       true,
		Cache: cache.Options{
			DefaultTransform: trim.Transform,
			NewInformer:      trim.NewInformer,
			ByObject: map[client.Object]cache.ByObject{
				&appsv1.DaemonSet{}: {Namespaces: maps.Clone(own), Label: onNodes},
				&corev1.Event{}: {
					Namespaces: maps.Clone(own),
					Field:      fields.SelectorFromSet(fields.Set{"involvedObject.name": v1alpha1.AgentName, "reason": findings.EventFailedCreate}),
				},
				&nodev1.RuntimeClass{}: {Field: named(v1alpha1.RuntimeClassName)},
				runtimeclass.CRD():     {Field: named(runtimeclass.OperatorCRD)},
				&corev1.Pod{}:          {Namespaces: own, Label: onNodes},
			},
		},
	})
	if err != nil {
		return err
	}
	agents := &agentpods.Agents{Client: manager.GetClient(), Namespace: config.Namespace}
	queue := &maintenance.Queue{}
	nodeReconciler := &nodes.Reconciler{
		Client: manager.GetClient(), Agents: agents, Recorder: manager.GetEventRecorder(v1alpha1.AppName), Selector: config.NodeSelector, Now: time.Now,
		ClusterLimit: config.MaxUnavailable, Queue: queue, Writer: &reconciling.Writer{Client: manager.GetClient()},
		Drivers: &driverpods.Pods{Client: manager.GetClient(), Live: manager.GetAPIReader(), Namespace: config.Namespace, Repository: config.DriverImage},
		Drainer: &maintenance.Drainer{Client: manager.GetClient(), Live: manager.GetAPIReader(), Namespace: config.Namespace},
	}
	grants := &maintenance.Reconciler{Client: manager.GetClient(), Live: manager.GetAPIReader(), ClusterLimit: config.MaxUnavailable, Breaker: config.Breaker, Queue: queue}
	policyReconciler := &policystatus.Reconciler{Client: manager.GetClient()}
	classReconciler := &runtimeclass.Reconciler{Client: manager.GetClient(), Live: manager.GetAPIReader(), MayBypass: config.MayBypassRuntimeClass}
	deviceClasses := &deviceclass.Reconciler{Client: manager.GetClient(), Live: manager.GetAPIReader()}
	watcher, err := client.NewWithWatch(restConfig, client.Options{Scheme: scheme, Mapper: manager.GetRESTMapper(), HTTPClient: manager.GetHTTPClient()})
	if err != nil {
		return err
	}
	cachesFilled := func(request *http.Request) error {
		if !manager.GetCache().WaitForCacheSync(request.Context()) {
			return errors.New("the caches are still being filled")
		}
		return nil
	}
	err = errors.Join(nodeReconciler.Register(ctx, manager, watcher), policyReconciler.Register(manager), agents.Register(manager),
		grants.Register(manager), classReconciler.Register(manager), deviceClasses.Register(manager), manager.AddReadyzCheck("caches", cachesFilled))
	if err != nil {
		return err
	}
	context.AfterFunc(stop, func() {
		defer cancel()
		awaitSuccessor(ctx, manager.GetAPIReader(), config.Namespace, pod)
	})
	return manager.Start(ctx)
}
