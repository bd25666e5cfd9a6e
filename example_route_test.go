package planlimit_test

import (
	"fmt"
	"log"
	"net/http"

	"github.com/go-chi/chi/v5"

	"github.com/planlimit/planlimit"
)

func ExampleLimiter_Route() {
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{
		planlimit.PerMonth(1_000),
		planlimit.PerMinute(1).On("export"),
	}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, onPlan("pro"))
	if err != nil {
		log.Fatal(err)
	}

	r := chi.NewRouter()
	r.Use(lim.Handler)
	r.Handle("/search", hello)
	r.With(lim.Route(planlimit.Group("export"), planlimit.Cost(50))).Handle("/export", hello)

	for _, path := range []string{"/search", "/export", "/export"} {
		w := call(r, path, "")
		fmt.Println(path, w.Code, w.Header().Get("X-RateLimit-Remaining-Month"))
	}
	// Output:
	// /search 200 999
	// /export 200 949
	// /export 429 949
}

func ExampleCostFunc() {
	lim, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), onPlan("free"))
	if err != nil {
		log.Fatal(err)
	}
	perID := planlimit.CostFunc(func(r *http.Request) int64 { return max(1, int64(len(r.URL.Query()["id"]))) })
	api := lim.Route(perID)(hello)

	fmt.Println(call(api, "/?id=1&id=2&id=3", "").Header().Get("X-RateLimit-Remaining-Month"))
	// Output: 997
}

func ExampleBatch() {
	plans := planlimit.Plans{"pro": {MaxBatch: 3, Limits: []planlimit.Limit{
		planlimit.PerMonth(1_000),
		planlimit.PerSecond(10).On("bulk"),
	}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, onPlan("pro"))
	if err != nil {
		log.Fatal(err)
	}
	api := lim.Route(planlimit.Group("bulk"), planlimit.Batch(planlimit.JSONArray("records")))(hello)

	for _, body := range []string{`{"records":[1,2,3]}`, `{"records":[1,2,3,4]}`, `{"records":[1,`} {
		w := call(api, "/", body)
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining-Month"))
	}
	// Output:
	// 200 999
	// 413 999
	// 400 999
}

func ExampleFromContext() {
	greet := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d, _ := planlimit.FromContext(r.Context())
		fmt.Fprintf(w, "%s is on %s", d.Caller.Account, d.Caller.Plan)
	})
	api := planlimit.Middleware(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), onPlan("growth"),
		planlimit.WithDecisionInContext())(greet)

	fmt.Println(call(api, "/", "").Body)
	// Output: acme is on growth
}

func ExampleDecision_Settle() {
	complete := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		const tokens = 250 // known only once the work is done
		d, _ := planlimit.FromContext(r.Context())
		if err := d.Settle(r.Context(), tokens); err != nil {
			log.Print(err)
		}
	})
	api := planlimit.Middleware(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), onPlan("free"),
		planlimit.WithDecisionInContext())(complete)

	for range 2 { // headers are set before the handler, at a cost of 1
		fmt.Println(call(api, "/", "").Header().Get("X-RateLimit-Remaining-Month"))
	}
	// Output:
	// 999
	// 749
}

func ExampleWithRefunds() {
	broken := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	limit := planlimit.Middleware(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), onPlan("free"),
		planlimit.WithRefunds(func(status int) bool { return status >= 500 }))

	call(limit(broken), "/", "") // given back
	fmt.Println(call(limit(hello), "/", "").Header().Get("X-RateLimit-Remaining-Month"))
	// Output: 999
}
