package otellimit

import (
	"cmp"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

const (
	limiterKey attribute.Key = "limiter"
	planKey    attribute.Key = "plan"
	limitKey   attribute.Key = "limit"
	outcomeKey attribute.Key = "outcome"
	meterKey   attribute.Key = "meter"
	kindKey    attribute.Key = "kind"
)

const (
	canceled = "canceled" // in place of a code, since hanging up is no store error
	other    = "(other)"
)

// labels name a series.
type labels struct {
	limiter, plan, limit string
	what                 string // a decision's code, an event's kind or a meter
}

func newLabels(limiter, plan, limit, what string) labels {
	return labels{cmp.Or(limiter, "default"), plan, limit, what}
}

func (l labels) outcome() string { return cmp.Or(strings.ToLower(l.what), "allowed") }

// with adds the limiter to attributes, and the plan and limit if there are any.
func (l labels) with(attributes ...attribute.KeyValue) metric.MeasurementOption {
	attributes = append(attributes, limiterKey.String(l.limiter))
	if l.plan != "" {
		attributes = append(attributes, planKey.String(l.plan))
	}
	if l.limit != "" {
		attributes = append(attributes, limitKey.String(l.limit))
	}
	return metric.WithAttributeSet(attribute.NewSet(attributes...))
}
