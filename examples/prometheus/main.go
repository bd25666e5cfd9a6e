// Prometheus is an API that serves its limiters' metrics for the rules in
// alerts.yml, and tells of single customers who near their quota.
//
//	go run .
//	curl -H 'X-API-Key: demo-key' 'localhost:8080/[1-12]'
//	curl localhost:9464/metrics
//	prometheus --config.file=prometheus.yml --web.listen-address=localhost:9090
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/otellimit"
)

// The quota is small, so that a dozen requests cross every threshold.
var (
	plans    = starterPlan(20)
	proposed = starterPlan(5)
)

func starterPlan(perSecond int64) planlimit.Plans {
	return planlimit.Plans{"starter": {Limits: []planlimit.Limit{
		planlimit.PerSecond(perSecond),
		planlimit.PerMonth(10).WithOverage(),
	}}}
}

var identify = planlimit.APIKey(func(_ context.Context, key string) (planlimit.Caller, error) {
	if key != "demo-key" {
		return planlimit.Caller{}, planlimit.ErrInvalidKey
	}
	return planlimit.Caller{Account: "acme", Key: "key-1", Plan: "starter"}, nil // the key's id, not its secret
})

func main() {
	apiAddress := flag.String("api", "localhost:8080", "`address` of the API")
	metricsAddress := flag.String("metrics", "localhost:9464", "`address` of /metrics, which is not for customers")
	flag.Parse()

	metrics, scrape, err := newMetrics()
	if err != nil {
		log.Fatal(err)
	}
	alerts := make(customerAlerts, 1024)
	go alerts.deliver(func(account, message string) {
		slog.Info("customer alert", "account", account, "message", message) // or send mail
	})

	go serve(*metricsAddress, "GET /metrics", scrape)
	serve(*apiAddress, "/", newAPI(planlimit.NewMemoryStore(), metrics, alerts))
}

// newMetrics returns an observer, and the handler that serves what it records.
func newMetrics() (planlimit.Observer, http.Handler, error) {
	registry := prometheus.NewRegistry()
	exporter, err := otelprom.New(otelprom.WithRegisterer(registry))
	if err != nil {
		return planlimit.Observer{}, nil, err
	}
	metrics, err := otellimit.New(sdk.NewMeterProvider(sdk.WithReader(exporter)))
	return metrics, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), err
}

// newAPI enforces the plans, and tries the proposed ones on what they admit.
func newAPI(store planlimit.Store, metrics planlimit.Observer, alerts customerAlerts) http.Handler {
	enforce := planlimit.Middleware(store, plans, identify,
		planlimit.WithObserver(metrics),
		planlimit.WithObserver(planlimit.Observer{Event: alerts.enqueue}))
	try := planlimit.Middleware(store, proposed, identify,
		planlimit.WithName("proposed"), planlimit.WithShadow(),
		planlimit.WithObserver(metrics))
	return enforce(try(http.HandlerFunc(hello)))
}

func hello(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") }

func serve(address, pattern string, handler http.Handler) {
	mux := http.NewServeMux()
	mux.Handle(pattern, handler)
	slog.Info("serving", "address", address, "pattern", pattern)
	server := http.Server{Addr: address, Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	log.Fatal(server.ListenAndServe())
}
