package planlimit_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/planlimit/planlimit"
)

func ExampleLimiter_Route() {
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{
		planlimit.PerMonth(1_000),
		planlimit.PerMinute(1).On("export"),
	}}}
	identify := func(*http.Request) (planlimit.Caller, error) {
		return planlimit.Caller{Account: "acme", Key: "key-1", Plan: "pro"}, nil
	}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, identify)
	if err != nil {
		log.Fatal(err)
	}
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })

	r := chi.NewRouter()
	r.With(lim.Route()).Get("/search", hello)
	r.With(lim.Route(planlimit.Group("export"), planlimit.Cost(50))).Get("/export", hello)

	for _, path := range []string{"/search", "/export", "/export"} {
		w := httptest.NewRecorder()
		r.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Println(path, w.Code, w.Header().Get("X-RateLimit-Remaining-Month"))
	}
	// Output:
	// /search 200 999
	// /export 200 949
	// /export 429 949
}

func ExampleCostFunc() {
	identify := func(*http.Request) (planlimit.Caller, error) {
		return planlimit.Caller{Account: "acme", Key: "key-1", Plan: "free"}, nil
	}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), identify)
	if err != nil {
		log.Fatal(err)
	}
	perID := planlimit.CostFunc(func(r *http.Request) int64 { return max(1, int64(len(r.URL.Query()["id"]))) })
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	api := lim.Route(perID)(hello)

	w := httptest.NewRecorder()
	api.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?id=1&id=2&id=3", nil))
	fmt.Println(w.Header().Get("X-RateLimit-Remaining-Month"))
	// Output: 997
}

func ExamplePerRequest() {
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{
		planlimit.PerMinute(100).On("small"),
		planlimit.PerMinute(1).On("large"),
	}}}
	identify := func(*http.Request) (planlimit.Caller, error) {
		return planlimit.Caller{Account: "acme", Key: "key-1", Plan: "pro"}, nil
	}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, identify)
	if err != nil {
		log.Fatal(err)
	}
	byModel := planlimit.PerRequest(func(r *http.Request) ([]planlimit.RouteOption, error) {
		var body struct{ Model string }
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
			return nil, err
		}
		if body.Model != "small" && body.Model != "large" {
			return nil, errors.New("the model must be small or large")
		}
		return []planlimit.RouteOption{planlimit.Group(body.Model)}, nil
	})
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	api := lim.Route(byModel)(hello)

	for _, model := range []string{"large", "large", "small", "huge"} {
		w := httptest.NewRecorder()
		api.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`{"model":"`+model+`"}`)))
		fmt.Println(model, w.Code)
	}
	// Output:
	// large 200
	// large 429
	// small 200
	// huge 400
}

func ExampleBatch() {
	plans := planlimit.Plans{"pro": {MaxBatch: 3, Limits: []planlimit.Limit{
		planlimit.PerMonth(1_000),
		planlimit.PerSecond(10).On("bulk"),
	}}}
	identify := func(*http.Request) (planlimit.Caller, error) {
		return planlimit.Caller{Account: "acme", Key: "key-1", Plan: "pro"}, nil
	}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, identify)
	if err != nil {
		log.Fatal(err)
	}
	bulk := lim.Route(planlimit.Group("bulk"), planlimit.Batch(planlimit.JSONArray("records")))
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })

	for _, body := range []string{`{"records":[1,2,3]}`, `{"records":[1,2,3,4]}`, `{"records":[1,`} {
		w := httptest.NewRecorder()
		bulk(hello).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)))
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining-Month"))
	}
	// Output:
	// 200 999
	// 413 999
	// 400 999
}

func ExampleFromContext() {
	identify := func(*http.Request) (planlimit.Caller, error) {
		return planlimit.Caller{Account: "acme", Key: "key-1", Plan: "growth"}, nil
	}
	greet := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d, _ := planlimit.FromContext(r.Context())
		fmt.Fprintf(w, "%s is on %s", d.Caller.Account, d.Caller.Plan)
	})
	api := planlimit.Middleware(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), identify,
		planlimit.WithDecisionInContext())(greet)

	w := httptest.NewRecorder()
	api.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(w.Body)
	// Output: acme is on growth
}

func ExampleDecision_Settle() {
	identify := func(*http.Request) (planlimit.Caller, error) {
		return planlimit.Caller{Account: "acme", Key: "key-1", Plan: "free"}, nil
	}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), identify)
	if err != nil {
		log.Fatal(err)
	}
	search := lim.Route()(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		const rows = 250 // known only once the work is done
		d, _ := planlimit.FromContext(r.Context())
		if err := d.Settle(r.Context(), rows); err != nil {
			log.Print(err)
		}
	}))

	for range 2 { // headers are set before the handler, at a cost of 1
		w := httptest.NewRecorder()
		search.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Header().Get("X-RateLimit-Remaining-Month"))
	}
	// Output:
	// 999
	// 749
}

func ExampleWithRefunds() {
	identify := func(*http.Request) (planlimit.Caller, error) {
		return planlimit.Caller{Account: "acme", Key: "key-1", Plan: "free"}, nil
	}
	limit := planlimit.Middleware(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), identify,
		planlimit.WithRefunds(func(status int) bool { return status >= 500 }))

	for _, status := range []int{502, 200, 200} { // the first is given back
		api := limit(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
		w := httptest.NewRecorder()
		api.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining-Month"))
	}
	// Output:
	// 502 999
	// 200 999
	// 200 998
}
