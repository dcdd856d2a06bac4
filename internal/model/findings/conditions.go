package findings

import (
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// Status is what a condition that tells of readiness has in this state.
func (s State) Status() metav1.ConditionStatus {
	return cmp.Or(map[State]metav1.ConditionStatus{Ready: metav1.ConditionTrue, Waiting: metav1.ConditionUnknown}[s], metav1.ConditionFalse)
}

// SetConditions makes an object's conditions say what the outcome says.
func SetConditions(conditions *[]metav1.Condition, outcome Outcome, generation int64) {
	ready := metav1.Condition{
		Type: v1alpha1.ConditionReady, Status: outcome.State.Status(),
		Reason: string(outcome.Reason), Message: outcome.Message, ObservedGeneration: generation,
	}
	meta.SetStatusCondition(conditions, ready)
	SetWhile(outcome.State == Waiting, conditions, v1alpha1.ConditionReconciling, outcome, generation)
	SetWhile(outcome.State == Failed, conditions, v1alpha1.ConditionStalled, outcome, generation)
}

// SetWhile keeps a condition that is present only while it holds.
func SetWhile(holds bool, conditions *[]metav1.Condition, conditionType string, outcome Outcome, generation int64) {
	if !holds {
		meta.RemoveStatusCondition(conditions, conditionType)
		return
	}
	meta.SetStatusCondition(conditions, metav1.Condition{
		Type: conditionType, Status: metav1.ConditionTrue, Reason: string(outcome.Reason), Message: outcome.Message, ObservedGeneration: generation,
	})
}

// FromCondition reads an outcome back, in the words of the controller that wrote it.
func FromCondition(condition *metav1.Condition) Outcome {
	reason := v1alpha1.Reason(condition.Reason)
	at := strings.LastIndex(condition.Message, fixMark)
	if at < 0 {
		return outcome(reason, condition.Message, "")
	}
	return outcome(reason, condition.Message[:at], strings.TrimSuffix(condition.Message[at+len(fixMark):], "."))
}
