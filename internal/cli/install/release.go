package install

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"helm.sh/helm/v4/pkg/action"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	helmkube "helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	"helm.sh/helm/v4/pkg/storage/driver"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/cli/connect"
)

const (
	// applyTimeout is ample, because Helm only applies: the waiting is ours.
	applyTimeout = 2 * time.Minute
	// abandonedAfter is the age at which a release that is still pending was left by an installer that was killed.
	abandonedAfter = 30 * time.Second
	history        = 10
)

// ErrNoRights is returned to an account that may not even read the release.
var ErrNoRights = errors.New("this needs a cluster admin's rights")

// Release is gpuwright's Helm release in one cluster, installed or not.
type Release struct {
	cluster *connect.Cluster
	helm    *action.Configuration
	last    *release.Release
}

// Open reads the release.
func Open(ctx context.Context, cluster *connect.Cluster) (*Release, error) {
	if err := cluster.CheckNamespace(ctx); err != nil {
		return nil, err
	}
	r := &Release{cluster: cluster, helm: quietHelm()}
	if err := r.helm.Init(cluster.Flags, cluster.Namespace, "secret"); err != nil {
		return nil, err
	}
	err := wait.PollUntilContextTimeout(ctx, time.Second, abandonedAfter, true, func(context.Context) (bool, error) {
		err := r.readLast()
		return r.last == nil || !r.last.Info.Status.IsPending() || time.Since(r.last.Info.LastDeployed) > abandonedAfter, err
	})
	if apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("%w: %w", ErrNoRights, err)
	}
	if err != nil && (ctx.Err() != nil || !wait.Interrupted(err)) {
		return nil, fmt.Errorf("reading the Helm release: %w", err)
	}
	return r, nil
}

func (r *Release) readLast() error {
	r.last = nil
	stored, err := r.helm.Releases.History(releaseName)
	if err != nil && !errors.Is(err, driver.ErrReleaseNotFound) {
		return err
	}
	for _, entry := range stored {
		if revision, ok := entry.(*release.Release); ok && (r.last == nil || revision.Version > r.last.Version) {
			r.last = revision
		}
	}
	return nil
}

// Installed reports whether Apply would upgrade.
func (r *Release) Installed() bool {
	return r.last != nil && r.last.Info.Status != common.StatusUninstalled
}

// Values returns what was given to the installed release.
func (r *Release) Values() Values {
	if !r.Installed() {
		return nil
	}
	return r.last.Config
}

// Apply installs or upgrades. If the cluster refuses any part, it is put back as it was.
func (r *Release) Apply(ctx context.Context, values Values) error {
	loaded, err := loadChart()
	if err != nil {
		return err
	}
	// An interrupt is honored after this short step, not in the middle of it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), applyTimeout)
	defer cancel()
	apply := r.install
	if r.Installed() {
		apply = r.upgrade
	}
	undo, err := apply(ctx, loaded, values)
	if err == nil {
		return nil
	}
	cause := text.Line(err.Error(), 1000)
	// Helm goes on with the labels that would have it adopt the object, which whatever made that would then fight over.
	if object, _, foreign := strings.Cut(cause, " and cannot be imported"); foreign {
		cause = object + " and is not of this Helm release. If gpuwright came from plain manifests or Argo CD, upgrade it that way, or uninstall it first"
	}
	if undoErr := undo(context.WithoutCancel(ctx)); undoErr != nil {
		return fmt.Errorf("the cluster refused the installation: %s. Undoing it failed too (%w); correct the cause and run this command again", cause, undoErr)
	}
	return fmt.Errorf("the cluster refused the installation, and is as it was: %s", cause)
}

type undoFunc func(context.Context) error

func (r *Release) install(ctx context.Context, loaded *chart.Chart, values Values) (undoFunc, error) {
	// Helm keeps the CRDs, so we remove those if they were not there before.
	var ours []client.Object
	undo := func(ctx context.Context) error {
		return errors.Join(r.forget(), deleteAndWait(ctx, r.cluster, ours...))
	}
	for _, name := range v1alpha1.CRDNames {
		crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: name}}
		if err := r.cluster.Get(ctx, client.ObjectKeyFromObject(crd), crd); apierrors.IsNotFound(err) {
			ours = append(ours, crd)
		}
	}

	install := action.NewInstall(r.helm)
	install.ReleaseName, install.Namespace, install.Replace = releaseName, r.cluster.Namespace, r.last != nil
	install.WaitStrategy, install.Timeout = helmkube.HookOnlyStrategy, applyTimeout
	_, err := install.RunWithContext(ctx, loaded, values)
	return undo, err
}

// forget has Helm remove the release, without the hook, whose work the CLI does itself.
func (r *Release) forget() error {
	uninstall := action.NewUninstall(r.helm)
	uninstall.IgnoreNotFound, uninstall.DisableHooks = true, true
	uninstall.WaitStrategy, uninstall.Timeout = helmkube.HookOnlyStrategy, applyTimeout
	_, err := uninstall.Run(releaseName)
	return err
}

func (r *Release) upgrade(ctx context.Context, loaded *chart.Chart, values Values) (undoFunc, error) {
	before := r.last.Version
	undo := func(context.Context) error {
		if err := r.readLast(); err != nil || r.last.Version == before {
			return err // Helm stopped before it changed anything
		}
		rollback := action.NewRollback(r.helm)
		rollback.Version, rollback.WaitStrategy, rollback.Timeout = before, helmkube.HookOnlyStrategy, applyTimeout
		rollback.ServerSideApply, rollback.ForceConflicts = "true", true
		return rollback.Run(releaseName)
	}
	if r.last.Info.Status.IsPending() {
		r.last.SetStatus(common.StatusFailed, "Interrupted")
		if err := r.helm.Releases.Update(r.last); err != nil {
			return undo, err
		}
	}
	upgrade := action.NewUpgrade(r.helm)
	upgrade.Namespace, upgrade.ResetValues, upgrade.MaxHistory = r.cluster.Namespace, true, history
	upgrade.WaitStrategy, upgrade.Timeout = helmkube.HookOnlyStrategy, applyTimeout
	// Installing again is also how an admin repairs a hand edit.
	upgrade.ServerSideApply, upgrade.ForceConflicts = "true", true
	_, err := upgrade.RunWithContext(ctx, releaseName, loaded, values)
	return undo, err
}
