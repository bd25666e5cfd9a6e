package planlimit_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"

	"github.com/go-chi/chi/v5"
	"github.com/rs/cors"

	"github.com/planlimit/planlimit"
)

func ExampleWithRequestID() {
	plans := planlimit.Plans{"free": {Limits: []planlimit.Limit{planlimit.PerMinute(1)}}}
	traceID := func(context.Context) string { return "4bf92f3577b3" }
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	api := planlimit.Middleware(planlimit.NewMemoryStore(), plans, planlimit.ByAddress("free", planlimit.PeerAddress),
		planlimit.WithRequestID(traceID))(hello)

	for range 2 {
		w := httptest.NewRecorder()
		api.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code, w.Header().Values("X-Request-Id"))
	}
	// Output:
	// 200 []
	// 429 [4bf92f3577b3]
}

func ExampleExpandFormat() {
	plans := planlimit.Plans{"free": {Limits: []planlimit.Limit{planlimit.PerMinute(1)}}}
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	api := planlimit.Middleware(planlimit.NewMemoryStore(), plans, planlimit.ByAddress("free", planlimit.PeerAddress),
		planlimit.WithFormat(planlimit.ExpandFormat))(hello)

	for range 2 {
		w := httptest.NewRecorder()
		api.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code, w.Body)
	}
	// Output:
	// 200 hello
	// 429 {"_tag":"TooManyRequests"}
}

func ExampleProblemFormat() {
	plans := planlimit.Plans{"closed": {Limits: []planlimit.Limit{planlimit.PerMonth(0)}}}
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	api := planlimit.Middleware(planlimit.NewMemoryStore(), plans, planlimit.ByAddress("closed", planlimit.PeerAddress),
		planlimit.WithFormat(planlimit.ProblemFormat))(hello)

	w := httptest.NewRecorder()
	api.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	var problem struct {
		Type     string   `json:"type"`
		Violated []string `json:"violated-policies"`
	}
	if err := json.NewDecoder(w.Body).Decode(&problem); err != nil {
		log.Fatal(err)
	}
	fmt.Println(w.Code, w.Header().Get("Content-Type"))
	fmt.Println(problem.Type, problem.Violated)
	// Output:
	// 403 application/problem+json
	// https://iana.org/assignments/http-problem-types#quota-exceeded [month]
}

func ExampleWithFormat() {
	plainText := func(w http.ResponseWriter, _ *http.Request, r planlimit.Refusal) {
		http.Error(w, r.Message, r.Status)
	}
	plans := planlimit.Plans{"free": {Limits: []planlimit.Limit{planlimit.PerMinute(1)}}}
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	api := planlimit.Middleware(planlimit.NewMemoryStore(), plans, planlimit.ByAddress("free", planlimit.PeerAddress),
		planlimit.WithFormat(plainText))(hello)

	for range 2 {
		w := httptest.NewRecorder()
		api.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code, w.Body)
	}
	// Output:
	// 200 hello
	// 429 Too many requests. Please slow down.
}

func ExampleWithHeaders() {
	plans := planlimit.Plans{"free": {Limits: []planlimit.Limit{planlimit.PerMinute(1)}}}
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	api := planlimit.Middleware(planlimit.NewMemoryStore(), plans, planlimit.ByAddress("free", planlimit.PeerAddress),
		planlimit.WithHeaders(planlimit.XHeaders|planlimit.IETFHeaders))(hello)

	w := httptest.NewRecorder()
	api.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(w.Header().Get("RateLimit-Policy"))
	fmt.Println(w.Header().Get("RateLimit"))
	// Output:
	// "minute";q=1;w=60
	// "minute";a=0;w=60;r=0;t=60
}

func ExampleHeaderNames() {
	plans := planlimit.DefaultPlans()
	r := chi.NewRouter()
	r.Use(cors.New(cors.Options{ // first, so that it answers preflights
		AllowedOrigins: []string{"https://app.example"},
		AllowedHeaders: []string{"Authorization"},
		ExposedHeaders: planlimit.HeaderNames(plans),
	}).Handler)
	r.Use(planlimit.Middleware(planlimit.NewMemoryStore(), plans, planlimit.ByAddress("free", planlimit.PeerAddress)))
	r.Get("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })

	w, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	req.Header.Set("Origin", "https://app.example")
	r.ServeHTTP(w, req)
	fmt.Println(strings.Contains(w.Header().Get("Access-Control-Expose-Headers"), "Retry-After"))
	// Output: true
}

func ExampleDecision_Respond() {
	plans := planlimit.Plans{"free": {Limits: []planlimit.Limit{planlimit.PerMinute(1)}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil)
	if err != nil {
		log.Fatal(err)
	}
	api := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d, _ := lim.Decide(r.Context(), planlimit.Caller{Account: "acme", Plan: "free"})
		if !d.Respond(w, r) { // it has written the refusal, or the 500 or 503 for an error
			return
		}
		fmt.Fprint(w, "hello")
	})

	for range 2 {
		w := httptest.NewRecorder()
		api.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Limit"))
	}
	// Output:
	// 200 1
	// 429 1
}

func ExampleDecision_Describe() {
	plans := planlimit.Plans{"free": {Limits: []planlimit.Limit{planlimit.PerMinute(1)}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil)
	if err != nil {
		log.Fatal(err)
	}
	for range 2 {
		d, _ := lim.Decide(context.Background(), planlimit.Caller{Account: "acme", Plan: "free"})
		metadata, refusal := d.Describe()
		if fmt.Println("remaining", metadata.Get("X-RateLimit-Remaining")); refusal != nil {
			fmt.Println(refusal.Code, refusal.Violated)
		}
	}
	// Output:
	// remaining 0
	// remaining 0
	// RATE_LIMIT_EXCEEDED [minute]
}

func ExampleKeepHeaders() {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-RateLimit-Remaining", "4999") // which is not for your customers
	}))
	defer upstream.Close()
	target, _ := url.Parse(upstream.URL)
	limit := planlimit.Middleware(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), planlimit.ByAddress("free", planlimit.PeerAddress))
	gateway := limit(planlimit.KeepHeaders(httputil.NewSingleHostReverseProxy(target)))

	w := httptest.NewRecorder()
	gateway.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(w.Header().Values("X-RateLimit-Remaining"))
	// Output: [19]
}
