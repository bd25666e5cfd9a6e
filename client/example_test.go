package client_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/client"
)

func ExampleNewTransport() {
	var attempts atomic.Int32
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if attempts.Add(1) == 1 {
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer api.Close()

	c := &http.Client{Transport: client.NewTransport(nil)}

	resp, err := c.Get(api.URL)
	if err != nil {
		panic(err)
	}
	resp.Body.Close()
	fmt.Println(resp.Status, "at attempt", attempts.Load())
	// Output: 200 OK at attempt 2
}

func ExampleWithPacing() {
	plans := planlimit.Plans{"free": {Limits: []planlimit.Limit{planlimit.PerSecond(100)}}}
	limit := planlimit.Middleware(planlimit.NewMemoryStore(), plans, planlimit.ByAddress("free", planlimit.PeerAddress))
	api := httptest.NewServer(limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	defer api.Close()

	c := &http.Client{Transport: client.NewTransport(nil,
		client.WithPacing(),
		client.WithMaxWait(10*time.Second),
	)}

	for range 2 { // a hundredth of a second apart
		resp, err := c.Get(api.URL)
		if err != nil {
			panic(err)
		}
		resp.Body.Close()
		fmt.Println(resp.Status)
	}
	// Output:
	// 200 OK
	// 200 OK
}

func ExampleWithKeys() {
	api := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Print(r.Header.Get("X-API-Key"), ": ")
	}))
	defer api.Close()

	c := &http.Client{Transport: client.NewTransport(nil,
		client.WithKeys(api.URL, "X-API-Key", "key-one", "key-two"),
	)}

	for range 3 {
		resp, err := c.Get(api.URL)
		if err != nil {
			panic(err)
		}
		resp.Body.Close()
		fmt.Println(resp.Status)
	}
	// Output:
	// key-one: 200 OK
	// key-two: 200 OK
	// key-one: 200 OK
}

func ExampleWithWarning() {
	plans := planlimit.Plans{"free": {Limits: []planlimit.Limit{planlimit.PerMonth(2)}}}
	noon := func() time.Time { return time.Date(2030, time.January, 31, 12, 0, 0, 0, time.UTC) }
	limit := planlimit.Middleware(planlimit.NewMemoryStore(), plans, planlimit.ByAddress("free", planlimit.PeerAddress),
		planlimit.WithClock(noon))
	api := httptest.NewServer(limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	defer api.Close()

	c := &http.Client{Transport: client.NewTransport(nil, client.WithWarning(func(w client.Warning) {
		for _, l := range w.Low {
			fmt.Printf("%s: %d of %d left\n", l.Name, l.Remaining, l.Max)
		}
	}))}

	for range 2 {
		resp, err := c.Get(api.URL)
		if err != nil {
			panic(err)
		}
		resp.Body.Close()
		fmt.Println(resp.Status)
	}
	// Output:
	// 200 OK
	// month: 0 of 2 left
	// 200 OK
}

func ExampleCheckResponse() {
	plans := planlimit.Plans{"free": {Limits: []planlimit.Limit{planlimit.PerMonth(1)}}}
	noon := func() time.Time { return time.Date(2030, time.January, 31, 12, 0, 0, 0, time.UTC) }
	limit := planlimit.Middleware(planlimit.NewMemoryStore(), plans, planlimit.ByAddress("free", planlimit.PeerAddress),
		planlimit.WithClock(noon))
	api := httptest.NewServer(limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	defer api.Close()

	c := &http.Client{Transport: client.NewTransport(nil)}
	call := func() {
		resp, err := c.Get(api.URL)
		if err != nil {
			panic(err)
		}
		defer resp.Body.Close()
		if refusal, ok := errors.AsType[*client.RateLimitError](client.CheckResponse(resp)); ok {
			fmt.Println(refusal.StatusCode, refusal.Code, refusal.RetryAfter)
			return
		}
		fmt.Println(resp.Status)
	}
	call()
	call()
	// Output:
	// 200 OK
	// 403 QUOTA_EXCEEDED 12h0m0s
}

func ExampleParseLimits() {
	header := http.Header{}
	header.Set("RateLimit-Policy", `"second";q=10;w=1`)
	header.Set("RateLimit", `"second";r=9;t=1`)
	header.Set("X-RateLimit-Limit-Month", "1000")
	header.Set("X-RateLimit-Remaining-Month", "250")

	for _, l := range client.ParseLimits(header).All {
		fmt.Printf("%s: %d of %d left\n", l.Name, l.Remaining, l.Max)
	}
	// Output:
	// second: 9 of 10 left
	// month: 250 of 1000 left
}

func ExampleParseLimits_meters() {
	header := http.Header{}
	header.Set("X-RateLimit-Limit-Input-Tokens", "40000")
	header.Set("X-RateLimit-Remaining-Input-Tokens", "38500")
	header.Set("X-RateLimit-Remaining-Grants-Usd-Micros", "5000000")

	limits := client.ParseLimits(header)
	for _, l := range limits.Meters {
		fmt.Printf("%s: %d of %d left\n", l.Meter, l.Remaining, l.Max)
	}
	fmt.Println("credit:", limits.Grants["usd_micros"])
	// Output:
	// input_tokens: 38500 of 40000 left
	// credit: 5000000
}

func ExampleRateLimitError() {
	fmt.Println(&client.RateLimitError{StatusCode: 429, Code: "RATE_LIMIT_EXCEEDED", RetryAfter: 2 * time.Second, RequestID: "req_1a2b3c4d5e6f"})
	// Output: request refused: 429 RATE_LIMIT_EXCEEDED, retry after 2s (request req_1a2b3c4d5e6f)
}
