package maintenance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/operation"
)

// podsOnNode lists its pods whatever is asked for. An evicted pod is gone at once, unless it is slow or stuck.
type podsOnNode struct {
	client.Client
	pods []corev1.Pod
	// allowed is how many more evictions the disruption budget of the guarded pods allows.
	allowed int
	// listed is what that budget says, if it is listed, which it may have been before it shrank.
	listed  int32
	evicted []string
}

// podsNamed reads each pod's kind from its name.
func podsNamed(names string) (pods []corev1.Pod) {
	for name := range strings.FieldsSeq(names) {
		pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "team", UID: types.UID(name)}, Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyAlways}}
		pod.Status.StartTime = &metav1.Time{}
		if strings.Contains(name, "job") {
			pod.Spec.RestartPolicy = corev1.RestartPolicyNever
		}
		if !strings.Contains(name, "unready") {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		}
		pod.Labels = map[string]string{"guarded": fmt.Sprint(strings.Contains(name, "guarded"))}
		if !strings.Contains(name, "bare") {
			pod.OwnerReferences = []metav1.OwnerReference{{Controller: new(true)}}
		}
		if !strings.Contains(name, "cpu") {
			pod.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{v1alpha1.ResourceGPU: resource.MustParse("1")}}}}
		}
		pods = append(pods, pod)
	}
	return pods
}

func (p *podsOnNode) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	if pods, isPods := list.(*corev1.PodList); isPods {
		pods.Items = slices.Clone(p.pods)
	}
	if budgets, isBudgets := list.(*policyv1.PodDisruptionBudgetList); isBudgets {
		budgets.Items = []policyv1.PodDisruptionBudget{{
			ObjectMeta: metav1.ObjectMeta{Name: "budget", Namespace: "team"},
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"guarded": "true"}}},
			Status:     policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: max(p.listed, int32(p.allowed))},
		}}
	}
	return nil
}

func (p *podsOnNode) SubResource(string) client.SubResourceClient { return evictions{of: p} }

type evictions struct {
	client.SubResourceClient
	of *podsOnNode
}

func (e evictions) Create(_ context.Context, pod, _ client.Object, options ...client.SubResourceCreateOption) error {
	name, p := pod.GetName(), e.of
	guarded := strings.Contains(name, "guarded") && !strings.Contains(name, "unready")
	if guarded && p.allowed == 0 {
		return errors.New("a disruption budget")
	}
	if len((&client.SubResourceCreateOptions{}).ApplyOptions(options).DryRun) > 0 {
		return nil
	}
	if p.evicted = append(p.evicted, name); guarded {
		p.allowed--
	}
	switch at := slices.IndexFunc(p.pods, func(pod corev1.Pod) bool { return pod.Name == name }); {
	case strings.Contains(name, "slow"):
		p.pods[at].DeletionTimestamp = new(metav1.NewTime(time.Now().Add(24 * time.Hour)))
	case strings.Contains(name, "stuck"):
		p.pods[at].DeletionTimestamp = new(metav1.Now())
	default:
		p.pods = slices.Delete(p.pods, at, at+1)
	}
	return nil
}

func TestWhomADrainEvictsAndWhenItEnds(t *testing.T) {
	duration := func(d time.Duration) *metav1.Duration { return &metav1.Duration{Duration: d} }
	type rules = v1alpha1.MaintenancePolicy
	for name, test := range map[string]struct {
		pods    string
		allowed int
		listed  int32
		reboot  bool
		rules   rules
		// want has the pods and the drain's end, each with its minute. A drain that lasts three hours has no end.
		want string
	}{
		"a job gets a minute":                   {pods: "job web", want: "web@0 job@1 drained@1"},
		"or less before a close deadline":       {pods: "job", rules: rules{DrainTimeout: duration(20 * time.Second)}, want: "job@0 drained@0"},
		"a wait has no limit":                   {pods: "job web", rules: rules{Drain: v1alpha1.DrainWait}},
		"unless it is to end in an eviction":    {pods: "job web", rules: rules{Drain: v1alpha1.DrainWait, EvictAfter: duration(2 * time.Hour)}, want: "web@120 job@120 drained@120"},
		"or at a deadline":                      {pods: "job", rules: rules{Drain: v1alpha1.DrainWait, DrainTimeout: duration(time.Hour)}, want: "overdue@60"},
		"a blocked drain evicts nothing":        {pods: "job web guarded", want: "overdue@5"},
		"and may be given longer":               {pods: "guarded", rules: rules{DrainTimeout: duration(time.Hour)}, want: "overdue@60"},
		"jobs go after a budget is used up":     {pods: "job guarded1 guarded2", allowed: 1, rules: rules{EvictAfter: duration(0)}, want: "guarded1@0 overdue@5"},
		"jobs that share a budget go together":  {pods: "guarded-job1 guarded-job2", allowed: 2, want: "guarded-job1@1 guarded-job2@1 drained@1"},
		"unless they are not ready":             {pods: "unready-guarded-job1 unready-guarded-job2", want: "unready-guarded-job1@1 unready-guarded-job2@1 drained@1"},
		"or not at all":                         {pods: "guarded-job1 guarded-job2", allowed: 1, want: "overdue@5"},
		"also when a service has used it up":    {pods: "guarded-job1 guarded-job2 guarded", allowed: 2, rules: rules{EvictAfter: duration(0)}, want: "guarded@0 overdue@5"},
		"a job that is lost in vain is told of": {pods: "guarded-job1 guarded-job2", allowed: 1, listed: 2, want: "guarded-job1@1 overdue-after-a-job@6"},
		"a bare pod is evicted":                 {pods: "bare", want: "bare@0 drained@0"},
		"or spared, and the others with it":     {pods: "bare web", rules: rules{SpareBarePods: true}, want: "overdue@5"},
		"a grace period is sat out":             {pods: "slow", rules: rules{DrainTimeout: duration(time.Minute)}, want: "slow@0"},
		"but no more":                           {pods: "stuck", want: "stuck@0 overdue@5"},
		"a pod with no GPU stays":               {pods: "cpu", want: "drained@0"},
		"except in a reboot, where it is last":  {pods: "cpu job", reboot: true, want: "job@1 cpu@1 drained@1"},
		"and its budget spares the jobs":        {pods: "cpu-guarded job", reboot: true, want: "overdue@5"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := &podsOnNode{pods: podsNamed(test.pods), allowed: test.allowed, listed: test.listed}
				drainer, gpuNode := &Drainer{Client: cluster, Live: cluster}, &v1alpha1.GPUNode{}
				gpuNode.Spec.Maintenance, gpuNode.Status.Agent = &v1alpha1.MaintenanceGrant{ID: "id"}, &v1alpha1.Agent{}
				op := operation.Operation{Kind: operation.Driver, Maintenance: &v1alpha1.Maintenance{ID: "id", Phase: v1alpha1.MaintenanceDraining, Round: 1}}
				if test.reboot {
					op.Kind, op.Recovery = operation.Repair, v1alpha1.RecoveryReboot
				}
				var got []string
				for began, ended := time.Now(), false; !ended && time.Since(began) < 3*time.Hour; <-time.After(DrainPoll) {
					progress, err := drainer.Drain(t.Context(), &corev1.Node{}, gpuNode, op, &test.rules)
					if err != nil {
						t.Fatal(err)
					}
					events := cluster.evicted
					switch cluster.evicted, ended = nil, progress.Drained || progress.Overdue != ""; {
					case progress.Drained:
						events = append(events, "drained")
					case progress.Costly:
						events = append(events, "overdue-after-a-job")
					case ended:
						events = append(events, "overdue")
					}
					for _, event := range events {
						got = append(got, fmt.Sprintf("%s@%d", event, time.Since(began)/time.Minute))
					}
				}
				if strings.Join(got, " ") != test.want {
					t.Errorf("got %q, want %q", got, test.want)
				}
			})
		})
	}
}

func TestADrainLeavesThePodsOfAnotherPlugin(t *testing.T) {
	cluster, gpuNode := &podsOnNode{pods: podsNamed("web")}, &v1alpha1.GPUNode{}
	gpuNode.Spec.Maintenance, gpuNode.Status.Agent = &v1alpha1.MaintenanceGrant{ID: "id"}, &v1alpha1.Agent{}
	gpuNode.Status.Blocker = &v1alpha1.Finding{Reason: v1alpha1.ReasonRivalPlugin}
	op := operation.Operation{Kind: operation.Driver, Maintenance: &v1alpha1.Maintenance{ID: "id", Phase: v1alpha1.MaintenanceDraining, Round: 1}}
	progress, err := (&Drainer{Client: cluster, Live: cluster}).Drain(t.Context(), &corev1.Node{}, gpuNode, op, &v1alpha1.MaintenancePolicy{})
	if progress.Drained || err != nil || len(cluster.evicted) > 0 {
		t.Errorf("the drain evicted %v, with %+v and %v", cluster.evicted, progress, err)
	}
}

func TestADrainIsTriedAgainOnlyWithAChance(t *testing.T) {
	for _, test := range []struct {
		pods            string
		abandoned, want bool
	}{{"job web", false, true}, {"job guarded", false, false}, {"job", true, false}, {"web", true, false}, {"cpu", true, true}} {
		cluster, gpuNode := &podsOnNode{pods: podsNamed(test.pods)}, &v1alpha1.GPUNode{}
		gpuNode.Status.Deferrals = []v1alpha1.Deferral{{Abandoned: test.abandoned}}
		op := operation.Operation{Kind: operation.Driver, Maintenance: &v1alpha1.Maintenance{}}
		got, err := (&Drainer{Client: cluster, Live: cluster}).MayRetry(t.Context(), gpuNode, op, &v1alpha1.MaintenancePolicy{})
		if got != test.want || err != nil || len(cluster.evicted) > 0 {
			t.Errorf("%+v gives %t and %v, and evicts %v", test, got, err, cluster.evicted)
		}
	}
}
