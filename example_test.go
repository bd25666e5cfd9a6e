package planlimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/go-chi/httprate"

	"github.com/planlimit/planlimit"
)

// The examples share these: a handler, a fixed caller and time, and a client.

var hello = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })

func onPlan(plan string) planlimit.Identify {
	return func(*http.Request) (planlimit.Caller, error) {
		return planlimit.Caller{Account: "acme", Plan: plan}, nil
	}
}

func january10() time.Time { return time.Date(2028, time.January, 10, 12, 0, 0, 0, time.UTC) }

func call(h http.Handler, path, body string, headers ...string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	h.ServeHTTP(w, r)
	return w
}

func Example() {
	identify := planlimit.APIKey(func(_ context.Context, key string) (planlimit.Caller, error) {
		if key != "sk_demo" { // look it up in your database
			return planlimit.Caller{}, planlimit.ErrInvalidKey
		}
		return planlimit.Caller{Account: "acme", Key: key, Plan: "free"}, nil
	})

	r := chi.NewRouter()
	r.Use(planlimit.Middleware(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), identify))
	r.Handle("/hello", hello)

	w := call(r, "/hello", "", "Authorization", "Bearer sk_demo")
	fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining"), w.Header().Get("X-RateLimit-Remaining-Month"))
	fmt.Println(call(r, "/hello", "").Code)
	// Output:
	// 200 19 999
	// 401
}

func ExamplePlans() {
	plans := planlimit.Plans{
		"starter": {Limits: []planlimit.Limit{planlimit.PerMinute(2).PerKey(), planlimit.PerMonth(1_000)}},
		"scale":   {Limits: []planlimit.Limit{planlimit.PerMinute(600).PerKey(), planlimit.PerMonth(50_000).WithOverage()}},
	}
	api := planlimit.Middleware(planlimit.NewMemoryStore(), plans, onPlan("starter"))(hello)

	for range 3 {
		fmt.Println(call(api, "/", "").Code)
	}
	// Output:
	// 200
	// 200
	// 429
}

func ExampleWithClock() {
	now := january10()
	plans := planlimit.Plans{"trial": {Limits: []planlimit.Limit{planlimit.PerDay(1)}}}
	api := planlimit.Middleware(planlimit.NewMemoryStore(), plans, onPlan("trial"),
		planlimit.WithClock(func() time.Time { return now }))(hello)

	fmt.Println(call(api, "/", "").Code, call(api, "/", "").Code)
	now = now.Add(12 * time.Hour)
	fmt.Println(call(api, "/", "").Code)
	// Output:
	// 200 429
	// 200
}

func ExampleWithSkip() {
	isHealthCheck := func(r *http.Request) bool { return r.URL.Path == "/healthz" }
	plans := planlimit.Plans{"suspended": {Limits: []planlimit.Limit{planlimit.PerMonth(0)}}}
	api := planlimit.Middleware(planlimit.NewMemoryStore(), plans, onPlan("suspended"),
		planlimit.WithSkip(isHealthCheck))(hello)

	fmt.Println(call(api, "/healthz", "").Code, call(api, "/search", "").Code)
	// Output: 200 403
}

func ExampleByAddress() {
	plans := planlimit.Plans{"public": {Limits: []planlimit.Limit{planlimit.PerMinute(1)}}}
	identify := planlimit.ByAddress("public", planlimit.PeerAddress)
	api := planlimit.Middleware(planlimit.NewMemoryStore(), plans, identify)(hello)

	fmt.Println(call(api, "/", "").Code)
	fmt.Println(call(api, "/", "", "X-Forwarded-For", "198.51.100.7").Code) // not believed
	// Output:
	// 200
	// 429
}

func ExampleClientIP() {
	plans := planlimit.Plans{"public": {Limits: []planlimit.Limit{planlimit.PerMinute(100)}}}
	identify := planlimit.ByAddress("public", planlimit.ClientIP(middleware.GetClientIP))

	r := chi.NewRouter()
	r.Use(middleware.ClientIPFromXFFTrustedProxies(1))
	r.Use(planlimit.Middleware(planlimit.NewMemoryStore(), plans, identify))
	r.Handle("/", hello)

	for _, client := range []string{"198.51.100.7", "198.51.100.7", "203.0.113.9"} {
		fmt.Println(call(r, "/", "", "X-Forwarded-For", client).Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 99
	// 98
	// 99
}

func ExampleByKeyFunc() {
	plans := planlimit.Plans{"endpoint": {Limits: []planlimit.Limit{planlimit.PerWindow(1, 10*time.Second)}}}
	limit := planlimit.Middleware(planlimit.NewMemoryStore(), plans, planlimit.ByKeyFunc("endpoint", httprate.KeyByEndpoint))

	api := limit(hello)
	fmt.Println(call(api, "/a", "").Code, call(api, "/b", "").Code, call(api, "/a", "").Code)
	// Output: 200 200 429
}

func ExampleWithGuard() {
	lookup := func(context.Context, string) (planlimit.Caller, error) {
		return planlimit.Caller{}, planlimit.ErrInvalidKey
	}
	identify := planlimit.APIKey(lookup, planlimit.WithGuard(2, 24*time.Hour, planlimit.PeerAddress))
	api := planlimit.Middleware(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), identify)(hello)

	for _, guess := range []string{"a", "b", "c"} {
		fmt.Println(call(api, "/", "", "X-API-Key", guess).Code)
	}
	// Output:
	// 401
	// 401
	// 429
}

func ExampleLimiter_Decide() {
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{planlimit.PerDay(100)}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, onPlan("pro"), planlimit.WithClock(january10))
	if err != nil {
		log.Fatal(err)
	}

	caller := planlimit.Caller{Account: "acme", Plan: "pro"}
	for range 2 {
		d, err := lim.Decide(context.Background(), caller, planlimit.Cost(60))
		switch {
		case err != nil:
			log.Fatal(err)
		case d.Allowed:
			fmt.Println("run the job")
		default:
			fmt.Println(d.Code, "requeue in", d.RetryAfter)
		}
	}
	// Output:
	// run the job
	// DAILY_LIMIT_EXCEEDED requeue in 12h0m0s
}

func ExampleLimiter_SetPlans() {
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{planlimit.PerMonth(100)}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, onPlan("pro"))
	if err != nil {
		log.Fatal(err)
	}
	api := lim.Handler(hello)
	fmt.Println(call(api, "/", "").Header().Get("X-RateLimit-Remaining"))

	plans["pro"] = planlimit.Plan{Limits: []planlimit.Limit{planlimit.PerMonth(500)}}
	if err := lim.SetPlans(plans); err != nil {
		log.Fatal(err)
	}
	fmt.Println(call(api, "/", "").Header().Get("X-RateLimit-Remaining")) // usage carries over
	// Output:
	// 99
	// 498
}

func ExampleWithShadow() {
	report := planlimit.Observer{Decision: func(_ context.Context, d planlimit.Decision) {
		if d.Code != "" {
			fmt.Println("would refuse", d.Caller.Account, "with", d.Code)
		}
	}}
	stricter := planlimit.Plans{"free": {Limits: []planlimit.Limit{planlimit.PerMinute(1)}}}
	api := planlimit.Middleware(planlimit.NewMemoryStore(), stricter, onPlan("free"),
		planlimit.WithShadow(), planlimit.WithName("stricter"), planlimit.WithObserver(report))(hello)

	fmt.Println(call(api, "/", "").Code)
	fmt.Println(call(api, "/", "").Code)
	// Output:
	// 200
	// would refuse acme with RATE_LIMIT_EXCEEDED
	// 200
}
