package planlimit_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"strings"

	"github.com/go-chi/chi/v5"
	"github.com/rs/cors"

	"github.com/planlimit/planlimit"
)

var oneAMinute = planlimit.Plans{"free": {Limits: []planlimit.Limit{planlimit.PerMinute(1)}}}

func ExampleWithRequestID() {
	traceID := func(context.Context) string { return "4bf92f3577b3" }
	api := planlimit.Middleware(planlimit.NewMemoryStore(), oneAMinute, onPlan("free"),
		planlimit.WithRequestID(traceID), planlimit.WithClock(january10))(hello)

	call(api, "/", "")
	fmt.Println(call(api, "/", "").Body)
	// Output: {"status":"error","code":"RATE_LIMIT_EXCEEDED","message":"Too many requests. Please slow down.","http_status":429,"retry_after":60,"request_id":"4bf92f3577b3"}
}

func ExampleExpandFormat() {
	api := planlimit.Middleware(planlimit.NewMemoryStore(), oneAMinute, onPlan("free"),
		planlimit.WithFormat(planlimit.ExpandFormat))(hello)

	call(api, "/", "")
	w := call(api, "/", "")
	fmt.Println(w.Code, w.Body)
	// Output: 429 {"_tag":"TooManyRequests"}
}

func ExampleProblemFormat() {
	api := planlimit.Middleware(planlimit.NewMemoryStore(), oneAMinute, onPlan("free"),
		planlimit.WithFormat(planlimit.ProblemFormat))(hello)

	call(api, "/", "")
	w := call(api, "/", "")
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
	// 429 application/problem+json
	// https://iana.org/assignments/http-problem-types#quota-exceeded [minute]
}

func ExampleWithFormat() {
	plainText := func(w http.ResponseWriter, _ *http.Request, r planlimit.Refusal) {
		http.Error(w, r.Message, r.Status)
	}
	api := planlimit.Middleware(planlimit.NewMemoryStore(), oneAMinute, onPlan("free"), planlimit.WithFormat(plainText))(hello)

	call(api, "/", "")
	fmt.Print(call(api, "/", "").Body)
	// Output: Too many requests. Please slow down.
}

func ExampleWithHeaders() {
	api := planlimit.Middleware(planlimit.NewMemoryStore(), oneAMinute, onPlan("free"),
		planlimit.WithHeaders(planlimit.XHeaders|planlimit.IETFHeaders))(hello)

	w := call(api, "/", "")
	fmt.Println(w.Header().Get("RateLimit-Policy"))
	fmt.Println(w.Header().Get("RateLimit"))
	// Output:
	// "minute";q=1;w=60
	// "minute";a=0;w=60;r=0;t=60
}

func ExampleHeaderNames() {
	r := chi.NewRouter()
	r.Use(cors.New(cors.Options{ // first, so that it answers preflights
		AllowedOrigins: []string{"https://app.example"},
		AllowedHeaders: []string{"Authorization"},
		ExposedHeaders: planlimit.HeaderNames(),
	}).Handler)
	r.Use(planlimit.Middleware(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), onPlan("free")))
	r.Handle("/", hello)

	w := call(r, "/", "", "Origin", "https://app.example")
	fmt.Println(strings.Contains(w.Header().Get("Access-Control-Expose-Headers"), "Retry-After"))
	// Output: true
}
