package probe

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/gpuwright/gpuwright/internal/model/acceptance"
)

// Stage is one part of the thorough test.
type Stage string

// The stages, in order.
const (
	// StageBandwidth takes one card at a time, since cards share their way to the host.
	StageBandwidth Stage = "bandwidth"
	StageCopies    Stage = "copies"
	// StageLoad takes all the cards at once, each in a process of its own, which also tries the node's cooling and power.
	StageLoad Stage = "load"
)

// stagePatience is how much longer than it should a stage may take. It allows for a cold card and for compiling the kernels.
const stagePatience = 2 * time.Minute

// TestedCard is a card in a thorough test.
type TestedCard struct {
	Index      int32  `json:"index"`
	UUID       string `json:"uuid"`
	PCIAddress string `json:"pciAddress"`
	Product    string `json:"product"`
	// NVLinks and SwitchLinks are as in GPU.
	NVLinks     map[string]int `json:"nvLinks,omitempty"`
	SwitchLinks int            `json:"switchLinks,omitempty"`
}

// Tested describes a card for a test.
func (g *GPU) Tested(index int32, pciAddress string) TestedCard {
	return TestedCard{index, g.UUID, pciAddress, g.Product, g.NVLinks, g.SwitchLinks}
}

// HasNVLinkTo reports whether two cards are linked, directly or through NVSwitches.
func (c TestedCard) HasNVLinkTo(other TestedCard) bool {
	return c.NVLinks[other.PCIAddress] > 0 || c.SwitchLinks > 0 && other.SwitchLinks > 0
}

// StageRequest is the argument of CommandStress. The stage adds what it finds to Sample.
type StageRequest struct {
	Stage    Stage             `json:"stage"`
	Cards    []TestedCard      `json:"cards"`
	Duration time.Duration     `json:"duration,omitempty"`
	Masked   bool              `json:"masked,omitempty"`
	Sample   acceptance.Sample `json:"sample"`
}

// StageResult is its answer.
type StageResult struct {
	Sample acceptance.Sample `json:"sample"`
	Copies []acceptance.Copy `json:"copies,omitempty"`
	// Before and After are the card's readings at the start and at the end of the whole test.
	Before map[Field]float64 `json:"before,omitempty"`
	After  map[Field]float64 `json:"after,omitempty"`
	// MaskedAny is true if CUDA has not started with other cards masked. Any later error is the card's own, and gets no second try.
	MaskedAny bool `json:"maskedAny,omitempty"`
}

// Stress runs the thorough test on cards that nobody else uses, and says what it is doing on the way. It takes about duration.
func (c *Client) Stress(ctx context.Context, cards []TestedCard, duration time.Duration, progress func(string)) (run acceptance.Run) {
	deadline := time.Now().Add(duration)
	first := make([]StageResult, len(cards))
	var sound []TestedCard
	progress("Measuring bandwidth to the host and within each GPU")
	for i, card := range cards {
		first[i] = c.stage(ctx, StageRequest{Stage: StageBandwidth, Cards: cards[i : i+1], Sample: acceptance.Sample{Index: card.Index, Product: card.Product}})
		// A card that is known to be bad would only cast doubt on the other end of each copy.
		if found := first[i].Sample; found.Error == "" && found.WrongBytesCopied+found.WrongWords == 0 {
			sound = append(sound, card)
		}
	}
	if len(sound) > 1 {
		progress("Measuring bandwidth between each pair of GPUs")
		result := c.stage(ctx, StageRequest{Stage: StageCopies, Cards: sound})
		for i := 0; result.Sample.Error != "" && i < len(sound); i++ { // nothing says which card is to blame
			result.Copies = append(result.Copies, acceptance.Copy{From: sound[i].Index, To: sound[(i+1)%len(sound)].Index, Error: result.Sample.Error})
		}
		run.Copies = result.Copies
	}

	loadTime := max(time.Until(deadline), duration/2)
	progress(fmt.Sprintf("Testing memory, and arithmetic under load for %s", loadTime.Round(time.Second)))
	run.Samples = make([]acceptance.Sample, len(cards))
	var group sync.WaitGroup
	for i := range cards {
		if run.Samples[i] = first[i].Sample; run.Samples[i].Error != "" {
			continue
		}
		group.Go(func() {
			last := c.stage(ctx, StageRequest{Stage: StageLoad, Cards: cards[i : i+1], Duration: loadTime, Sample: first[i].Sample})
			rise := func(counter Field) uint64 {
				if before, known := first[i].Before[counter]; known {
					return uint64(max(last.After[counter]-before, 0))
				}
				return 0
			}
			sample := &last.Sample
			sample.UncorrectableErrors, sample.CorrectableErrors = rise(UncorrectableErrors), rise(CorrectableErrors)
			sample.PCIeReplays, sample.NVLinkErrors = rise(PCIeReplays), rise(NVLinkErrors)
			run.Samples[i] = *sample
		})
	}
	group.Wait()
	return run
}

// stage masks the other cards, so that none can hang it. As in CheckCUDA, the mask must never be what condemns a card.
func (c *Client) stage(ctx context.Context, request StageRequest) StageResult {
	for request.Masked = true; ; request.Masked = false {
		result, err := change[StageResult](ctx, c, request.Duration+stagePatience, CommandStress, encode(request))
		if err != nil {
			request.Sample.Error = fmt.Sprintf("its %s stage failed: %v", request.Stage, err)
			return StageResult{Sample: request.Sample}
		}
		if !result.MaskedAny {
			return *result
		}
	}
}
