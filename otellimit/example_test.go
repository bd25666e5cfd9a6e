package otellimit_test

import (
	"context"
	"fmt"
	"log"

	"go.opentelemetry.io/otel/attribute"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/otellimit"
)

func ExampleNew() {
	ctx := context.Background()
	reader := sdk.NewManualReader() // a service would use an exporter
	metrics, err := otellimit.New(sdk.NewMeterProvider(sdk.WithReader(reader)))
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.DefaultPlans(),
		planlimit.ByAddress("free", planlimit.PeerAddress), planlimit.WithObserver(metrics))
	if err != nil {
		log.Fatal(err)
	}
	if _, err := limiter.Decide(ctx, planlimit.Caller{Account: "acme", Plan: "free"}); err != nil {
		log.Fatal(err)
	}

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(ctx, &collected); err != nil {
		log.Fatal(err)
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if sum, ok := m.Data.(metricdata.Sum[int64]); ok {
			point := sum.DataPoints[0]
			fmt.Println(m.Name, point.Attributes.Encoded(attribute.DefaultEncoder()), point.Value)
		}
	}
	// Unordered output:
	// planlimit.decisions limit=second,limiter=default,outcome=allowed,plan=free 1
	// planlimit.overage limiter=default,plan=free 0
	// planlimit.overage.returned limiter=default,plan=free 0
	// planlimit.store.errors limiter=default 0
	// planlimit.degraded limiter=default 0
}
