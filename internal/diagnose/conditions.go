package diagnose

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// SetConditions makes an object's conditions say what the finding says.
func SetConditions(conditions *[]metav1.Condition, finding *v1alpha1.Finding, generation int64) {
	set := func(conditionType string, status metav1.ConditionStatus, message string) {
		meta.SetStatusCondition(conditions, metav1.Condition{
			Type: conditionType, Status: status, Reason: string(finding.Reason), Message: message, ObservedGeneration: generation,
		})
	}
	state := StateOf(finding.Reason)
	ready := map[State]metav1.ConditionStatus{
		Ready: metav1.ConditionTrue, Waiting: metav1.ConditionUnknown, Failed: metav1.ConditionFalse, Disabled: metav1.ConditionFalse,
	}
	set(v1alpha1.ConditionReady, ready[state], Message(finding))
	for conditionType, holds := range map[string]bool{v1alpha1.ConditionReconciling: state == Waiting, v1alpha1.ConditionStalled: state == Failed} {
		if holds {
			set(conditionType, metav1.ConditionTrue, finding.Evidence)
		} else {
			meta.RemoveStatusCondition(conditions, conditionType)
		}
	}
}
