// Package handover moves a node between NVIDIA's operator and gpuwright, with the operator's labels.
// The CLI writes a goal on the Node and the controller takes the steps, so a move outlives both.
package handover

import (
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

const format = 1

// Stage is whose a node is.
type Stage string

// The stages. TakingOver and HandingBack are never a goal.
const (
	WithNVIDIA  Stage = "WithNVIDIA"
	TakingOver  Stage = "TakingOver"
	TakenOver   Stage = "TakenOver"
	Retired     Stage = "Retired"
	HandingBack Stage = "HandingBack"
)

// Record is the annotation. It is written together with the labels that it tells of.
type Record struct {
	FormatVersion int   `json:"formatVersion"`
	Goal          Stage `json:"goal"`
	Stage         Stage `json:"stage"`
	// Attempt is new with each goal, and names its maintenance.
	Attempt string `json:"attempt,omitempty"`
	// Labels has the earlier values, with null for a label that was absent.
	Labels map[string]*string `json:"labels,omitempty"`
	// TakenOverAt parts the pods that have their GPUs from NVIDIA's plugin from those that have them from ours.
	TakenOverAt metav1.Time `json:"takenOverAt,omitzero"`
	// DriverPod is true if NVIDIA's operator has run a driver pod on the node.
	DriverPod bool `json:"driverPod,omitempty"`
	// Resources and Sliced are how NVIDIA's plugin offered the GPUs.
	Resources []string `json:"resources,omitempty"`
	Sliced    bool     `json:"sliced,omitempty"`
}

// Read returns a Node's record. One that has none is with NVIDIA, and is to stay so.
func Read(node *metav1.ObjectMeta) (*Record, error) {
	encoded, present := node.Annotations[v1alpha1.AnnotationHandover]
	if !present {
		return &Record{Goal: WithNVIDIA, Stage: WithNVIDIA}, nil
	}
	var r Record
	err := json.Unmarshal([]byte(encoded), &r)
	if r.FormatVersion > format {
		return nil, fmt.Errorf("a later gpuwright has written the annotation %s of %s: use that release", v1alpha1.AnnotationHandover, node.Name)
	}
	goals := []Stage{WithNVIDIA, TakenOver, Retired}
	if err != nil || r.FormatVersion != format || !slices.Contains(goals, r.Goal) || !slices.Contains(append(goals, TakingOver, HandingBack), r.Stage) {
		return nil, fmt.Errorf("the annotation %s of %s is damaged: remove it, and set the labels %s* by hand", v1alpha1.AnnotationHandover, node.Name, deployPrefix)
	}
	return &r, nil
}

// Unmoved reports whether the node is NVIDIA's, with no move asked for.
func (r *Record) Unmoved() bool { return r.Goal == WithNVIDIA && r.Stage == WithNVIDIA }

// Write puts the record on a Node, or takes it off one that is unmoved.
func (r *Record) Write(node *metav1.ObjectMeta) {
	if r.Unmoved() {
		delete(node.Annotations, v1alpha1.AnnotationHandover)
		return
	}
	r.FormatVersion = format
	encoded, _ := json.Marshal(r) // of plain data, which cannot fail
	metav1.SetMetaDataAnnotation(node, v1alpha1.AnnotationHandover, string(encoded))
}

// Aim sets the goal. Only `handback` undoes a retirement, but one that has not begun can be called off.
func (r *Record) Aim(goal Stage, attempt string) {
	if goal == TakenOver && r.Stage == Retired {
		goal = Retired
	}
	if goal != r.Goal {
		r.Goal, r.Attempt = goal, attempt
	}
}

// ReplacedDriver reports whether NVIDIA's driver pod has been retired, and so cannot return while a driver of ours is loaded.
func (r *Record) ReplacedDriver() bool { return r.Stage == Retired && r.DriverPod }

// Undo gives a Node back at once, for when gpuwright has left it.
func (r *Record) Undo(node *metav1.ObjectMeta) {
	r.restore(node)
	*r = Record{Goal: WithNVIDIA, Stage: WithNVIDIA}
	r.Write(node)
}
