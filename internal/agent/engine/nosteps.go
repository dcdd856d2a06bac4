package engine

import (
	"context"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
)

// NoSteps does nothing. A kind embeds it for the steps that it does not need.
type NoSteps struct{}

// MarkBusy implements Steps.
func (NoSteps) MarkBusy(*inventory.Survey) {}

// Observe implements Steps.
func (NoSteps) Observe(context.Context, *Pass) {}

// Verify implements Steps.
func (NoSteps) Verify(*Pass) error { return nil }

// Prepare implements Steps.
func (NoSteps) Prepare(context.Context, *Pass, *operation.Request) {}

// Users implements Steps.
func (NoSteps) Users(*Pass, *operation.Request, Counts) *v1alpha1.Finding { return nil }

// Apply implements Steps.
func (NoSteps) Apply(context.Context, *Pass) error { return nil }

// Describe implements Steps.
func (NoSteps) Describe(*v1alpha1.Report) {}
