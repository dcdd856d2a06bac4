package install

import (
	"context"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/engine"
	"k8s.io/client-go/rest"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// lossWords start the refusal in the chart's downgrade.yaml.
const lossWords = "Data would be lost"

// WhatWouldBeLost has the chart look at the cluster, as it does in an install. It returns nil if nothing would,
// and for an account that may not look.
func WhatWouldBeLost(ctx context.Context, config *rest.Config, namespace string) (*v1alpha1.Finding, error) {
	loaded, err := loadChart()
	if err != nil {
		return nil, err
	}
	values, err := util.ToRenderValues(loaded, AnyRegistry, common.ReleaseOptions{Name: releaseName, Namespace: namespace}, nil)
	if err != nil {
		return nil, err
	}
	if _, err = engine.New(config).RenderWithContext(ctx, loaded, values); err == nil || strings.Contains(err.Error(), "is forbidden") {
		return nil, nil
	}
	if _, rest, refused := strings.Cut(err.Error(), lossWords); refused {
		return findings.New(v1alpha1.ReasonDowngradeWouldLoseData, "%s%s", lossWords, rest), nil
	}
	return nil, err
}
