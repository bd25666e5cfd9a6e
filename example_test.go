package planlimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/go-chi/httprate"

	"github.com/planlimit/planlimit"
)

func Example() {
	identify := planlimit.APIKey(func(_ context.Context, key string) (planlimit.Caller, error) {
		if key != "sk_demo" { // look it up in your database
			return planlimit.Caller{}, planlimit.ErrInvalidKey
		}
		return planlimit.Caller{Account: "acme", Key: "key-1", Plan: "free"}, nil // the key's id, not its secret
	})

	r := chi.NewRouter()
	r.Use(planlimit.Middleware(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), identify))
	r.Get("/hello", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })

	for _, key := range []string{"sk_demo", "sk_wrong"} {
		w, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/hello", nil)
		req.Header.Set("Authorization", "Bearer "+key)
		r.ServeHTTP(w, req)
		fmt.Println(w.Code, w.Header().Values("X-RateLimit-Remaining-Month"))
	}
	// Output:
	// 200 [999]
	// 401 []
}

func ExampleRefusal() {
	identify := planlimit.APIKey(func(context.Context, string) (planlimit.Caller, error) {
		return planlimit.Caller{}, &planlimit.Refusal{
			Status: http.StatusPaymentRequired, Code: "ACCOUNT_SUSPENDED", Message: "Please update your card.",
		}
	})
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	api := planlimit.Middleware(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), identify,
		planlimit.WithRequestID(func(context.Context) string { return "req_1" }))(hello)

	w, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	req.Header.Set("X-API-Key", "sk_demo")
	api.ServeHTTP(w, req)
	fmt.Println(w.Body)
	// Output: {"status":"error","code":"ACCOUNT_SUSPENDED","message":"Please update your card.","http_status":402,"request_id":"req_1"}
}

func ExampleWithSkip() {
	isHealthCheck := func(r *http.Request) bool { return r.URL.Path == "/healthz" }
	identify := func(*http.Request) (planlimit.Caller, error) { return planlimit.Caller{}, planlimit.ErrMissingKey }
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	api := planlimit.Middleware(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), identify, planlimit.WithSkip(isHealthCheck))(hello)

	for _, path := range []string{"/healthz", "/search"} {
		w := httptest.NewRecorder()
		api.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Println(path, w.Code)
	}
	// Output:
	// /healthz 200
	// /search 401
}

func ExampleByAddress() {
	plans := planlimit.Plans{"public": {Limits: []planlimit.Limit{planlimit.PerMinute(1)}}}
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	api := planlimit.Middleware(planlimit.NewMemoryStore(), plans, planlimit.ByAddress("public", planlimit.PeerAddress))(hello)

	for _, claimed := range []string{"198.51.100.7", "203.0.113.9"} {
		w, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		req.Header.Set("X-Forwarded-For", claimed) // not believed
		api.ServeHTTP(w, req)
		fmt.Println(w.Code)
	}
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
	r.Get("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })

	for _, client := range []string{"198.51.100.7", "198.51.100.7", "203.0.113.9"} {
		w, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		req.Header.Set("X-Forwarded-For", client)
		r.ServeHTTP(w, req)
		fmt.Println(w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 99
	// 98
	// 99
}

func ExampleByKeyFunc() {
	plans := planlimit.Plans{"endpoint": {Limits: []planlimit.Limit{planlimit.PerWindow(1, 10*time.Second)}}}
	limit := planlimit.Middleware(planlimit.NewMemoryStore(), plans, planlimit.ByKeyFunc("endpoint", httprate.KeyByEndpoint))
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })

	for _, path := range []string{"/a", "/b", "/a"} {
		w := httptest.NewRecorder()
		limit(hello).ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Println(path, w.Code)
	}
	// Output:
	// /a 200
	// /b 200
	// /a 429
}

func ExampleWithGuard() {
	lookUp := func(context.Context, string) (planlimit.Caller, error) {
		return planlimit.Caller{}, planlimit.ErrInvalidKey
	}
	identify := planlimit.APIKey(lookUp, planlimit.WithGuard(2, 24*time.Hour, planlimit.PeerAddress))
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	api := planlimit.Middleware(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), identify)(hello)

	for _, guess := range []string{"a", "b", "c"} {
		w, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		req.Header.Set("X-API-Key", guess)
		api.ServeHTTP(w, req)
		fmt.Println(w.Code)
	}
	// Output:
	// 401
	// 401
	// 429
}

func ExampleLimiter_Decide() {
	ctx := context.Background()
	now := time.Date(2028, time.January, 10, 12, 0, 0, 0, time.UTC)
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{planlimit.PerDay(100)}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil, planlimit.WithClock(func() time.Time { return now }))
	if err != nil {
		log.Fatal(err)
	}

	for range 2 {
		d, err := lim.Decide(ctx, planlimit.Caller{Account: "acme", Plan: "pro"}, planlimit.Cost(60))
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

func ExampleWithShadow() {
	report := planlimit.Observer{Decision: func(_ context.Context, d planlimit.Decision) {
		if d.Code != "" {
			fmt.Println("would refuse", d.Caller.Account, "with", d.Code)
		}
	}}
	identify := func(*http.Request) (planlimit.Caller, error) {
		return planlimit.Caller{Account: "acme", Key: "key-1", Plan: "free"}, nil
	}
	plans := planlimit.Plans{"free": {Limits: []planlimit.Limit{planlimit.PerMinute(1)}}}
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	api := planlimit.Middleware(planlimit.NewMemoryStore(), plans, identify,
		planlimit.WithShadow(), planlimit.WithName("stricter"), planlimit.WithObserver(report))(hello)

	for range 2 {
		w := httptest.NewRecorder()
		api.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code)
	}
	// Output:
	// 200
	// would refuse acme with RATE_LIMIT_EXCEEDED
	// 200
}
