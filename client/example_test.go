package client_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/client"
)

// startAPI serves an API with the given limits, on a clock that stands still
// at noon on 31 January.
func startAPI(limits ...planlimit.Limit) *httptest.Server {
	noon := time.Date(2030, time.January, 31, 12, 0, 0, 0, time.UTC)
	return httptest.NewServer(limited(planlimit.NewMemoryStore(), limits, ok,
		planlimit.WithClock(func() time.Time { return noon })))
}

// fetch prints the status of a GET.
func fetch(c *http.Client, url string) {
	resp, err := c.Get(url)
	if err != nil {
		panic(err)
	}
	resp.Body.Close()
	fmt.Println(resp.Status)
}

func ExampleNewTransport() {
	api := httptest.NewServer(script(reply{status: 429, header: "Retry-After: 0"}, ok).handler)
	defer api.Close()

	c := &http.Client{Transport: client.NewTransport(nil)}

	fetch(c, api.URL) // The first attempt is refused.
	// Output: 200 OK
}

func ExampleWithPacing() {
	api := httptest.NewServer(limited(planlimit.NewMemoryStore(), []planlimit.Limit{planlimit.PerSecond(100)}, ok))
	defer api.Close()

	c := &http.Client{Transport: client.NewTransport(nil,
		client.WithPacing(),
		client.WithMaxWait(10*time.Second),
	)}

	fetch(c, api.URL)
	fetch(c, api.URL) // Sent a hundredth of a second later.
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
		fetch(c, api.URL)
	}
	// Output:
	// key-one: 200 OK
	// key-two: 200 OK
	// key-one: 200 OK
}

func ExampleWithWarning() {
	api := startAPI(planlimit.PerMonth(2))
	defer api.Close()

	c := &http.Client{Transport: client.NewTransport(nil, client.WithWarning(func(w client.Warning) {
		for _, l := range w.Low {
			fmt.Printf("%s: %d of %d left\n", l.Name, l.Remaining, l.Max)
		}
	}))}

	fetch(c, api.URL)
	fetch(c, api.URL)
	// Output:
	// 200 OK
	// month: 0 of 2 left
	// 200 OK
}

func ExampleCheckResponse() {
	api := startAPI(planlimit.PerMonth(1))
	defer api.Close()
	c := &http.Client{Transport: client.NewTransport(nil)}
	fetch(c, api.URL)

	resp, err := c.Get(api.URL)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	if refusal, ok := errors.AsType[*client.RateLimitError](client.CheckResponse(resp)); ok {
		fmt.Println(refusal.StatusCode, refusal.Code, refusal.RetryAfter)
	}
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
