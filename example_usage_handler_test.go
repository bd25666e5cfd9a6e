package planlimit_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/planlimit/planlimit"
)

func ExampleLimiter_UsageHandler() {
	plans := planlimit.Plans{"trial": {Limits: []planlimit.Limit{planlimit.PerMonth(1)}}}
	identify := func(*http.Request) (planlimit.Caller, error) {
		return planlimit.Caller{Account: "acme", Plan: "trial"}, nil
	}
	clock := func() time.Time { return time.Date(2026, time.March, 10, 12, 0, 0, 0, time.UTC) }
	limiter, err := planlimit.New(planlimit.NewMemoryStore(), plans, identify, planlimit.WithClock(clock))
	if err != nil {
		log.Fatal(err)
	}
	api := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

	mux := http.NewServeMux()
	mux.Handle("/v1/", limiter.Handler(api))
	mux.Handle("/usage", limiter.UsageHandler()) // beside Handler, not beneath it

	get := func(path string) *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		return w
	}
	fmt.Println(get("/v1/search").Code, get("/v1/search").Code)
	fmt.Println(get("/usage").Body)
	// Output:
	// 200 403
	// {"account":"acme","plan":"trial","as_of":"2026-03-10T12:00:00Z","max_batch":10000,"limits":[{"name":"month","period":"month","per_key":false,"max":1,"max_overage":0,"used":1,"overage":0,"remaining":0,"warning":true,"starts_at":"2026-03-01T00:00:00Z","resets_at":"2026-04-01T00:00:00Z"}],"overrides":[],"history":null}
}
