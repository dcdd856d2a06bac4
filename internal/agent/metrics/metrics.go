// Package metrics serves what the agent has in memory. A scrape asks neither the driver nor the kubelet.
package metrics

import (
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/monitor"
	"github.com/gpuwright/gpuwright/internal/agent/usage"
	"github.com/gpuwright/gpuwright/internal/node/cri"
)

// Snapshot is what a scrape is answered from.
type Snapshot struct {
	Node string
	// Report is nil before the first pass.
	Report *v1alpha1.Report
	// Conditions are the controller's.
	Conditions []metav1.Condition
	Usage      *usage.Usage
	Of         func(pciAddress string) monitor.Latest
	Now        time.Time
}

// maxScrapes bounds the memory that callers can make the agent use.
const maxScrapes = 8

// Handler serves the metrics.
func Handler(snapshot func() Snapshot) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(snapshot))
	// Compression would keep a megabyte, to save a few kilobytes inside the cluster.
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: maxScrapes, DisableCompression: true})
}

type collector func() Snapshot

// Describe promises nothing, since a series has a pod's labels only while it has a pod.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (snapshot collector) Collect(metrics chan<- prometheus.Metric) {
	c := &scrape{snapshot(), metrics}
	if c.node(); c.Report == nil {
		return
	}
	c.maintenance()
	for i := range c.Report.GPUs {
		gpu := &c.Report.GPUs[i]
		if c.health(gpu); gpu.State != v1alpha1.GPUHidden {
			c.dcgm(gpu)
			c.use(gpu)
		}
	}
}

type series struct {
	name, help string
	labels     []string
}

type scrape struct {
	Snapshot
	metrics chan<- prometheus.Metric
}

func (c *scrape) add(s series, kind prometheus.ValueType, value float64, labels ...string) {
	// It fails only for a label that is not UTF-8.
	if metric, err := prometheus.NewConstMetric(prometheus.NewDesc(s.name, s.help, s.labels, nil), kind, value, labels...); err == nil {
		c.metrics <- metric
	}
}

// addFor adds the labels of a container, if there is one.
func (c *scrape) addFor(container cri.Container, s series, kind prometheus.ValueType, value float64, labels ...string) {
	if container.Pod != "" {
		s.labels = slices.Concat(s.labels, []string{"namespace", "pod", "container"})
		labels = slices.Concat(labels, []string{container.Namespace, container.Pod, container.Name})
	}
	c.add(s, kind, value, labels...)
}
