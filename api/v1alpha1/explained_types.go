package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ExplainedConditions are an object's conditions, with the parts of their messages, so that no program has to take a message apart.
type ExplainedConditions struct {
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Explanations has an entry for each condition whose message names a fix. Any other message is only evidence.
	// +optional
	// +listType=atomic
	Explanations []Explanation `json:"explanations,omitempty"`
}

// Explanation is the two parts of a condition's message.
type Explanation struct {
	// Condition is the condition's type.
	Condition string `json:"condition"`
	Evidence  string `json:"evidence"`
	Fix       string `json:"fix"`
}
