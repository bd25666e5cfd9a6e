package planlimit_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/planlimit/planlimit"
)

func ExampleLimit_Of() {
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{
		planlimit.PerMinute(60),
		planlimit.PerMonth(1_000).Of("rows"), // named rows-month
	}}}
	identify := func(*http.Request) (planlimit.Caller, error) {
		return planlimit.Caller{Account: "acme", Key: "key-1", Plan: "pro"}, nil
	}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, identify)
	if err != nil {
		log.Fatal(err)
	}
	export := lim.Route(planlimit.Use("rows", 400))
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })

	for range 3 {
		w := httptest.NewRecorder()
		export(hello).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/export", nil))
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining-Rows"))
	}
	// Output:
	// 200 600
	// 200 200
	// 403 200
}

func ExampleReserve() {
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{planlimit.PerMonth(10_000).Of("tokens")}}}
	identify := func(*http.Request) (planlimit.Caller, error) {
		return planlimit.Caller{Account: "acme", Key: "key-1", Plan: "pro"}, nil
	}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, identify)
	if err != nil {
		log.Fatal(err)
	}
	complete := lim.Route(planlimit.Reserve("tokens", 4_000))(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		d, _ := planlimit.FromContext(r.Context())
		var tokens int64
		defer func() { // so that a panic is not charged the 4,000
			if err := d.SettleAll(r.Context(), planlimit.Amounts{"tokens": tokens}); err != nil {
				log.Print(err)
			}
		}()
		tokens += 250 // as the work is done
	}))

	for range 2 { // headers are set before the handler, with 4,000 held
		w := httptest.NewRecorder()
		complete.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Header().Get("X-RateLimit-Remaining-Tokens"))
	}
	// Output:
	// 6000
	// 5750
}

func ExampleDecision_SettleAll() {
	ctx, caller := context.Background(), planlimit.Caller{Account: "acme", Plan: "pro"}
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{
		planlimit.PerMonth(1_000_000).Of("input_tokens"),
		planlimit.PerMonth(200_000).Of("output_tokens"),
	}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil)
	if err != nil {
		log.Fatal(err)
	}

	d, err := lim.Decide(ctx, caller, planlimit.Use("input_tokens", 900), planlimit.Reserve("output_tokens", 4_000))
	if !d.Allowed {
		log.Fatal(d.Code, err)
	}
	if err := d.SettleAll(ctx, planlimit.Amounts{"output_tokens": 250}); err != nil {
		log.Fatal(err)
	}

	usage, err := lim.Usage(ctx, caller)
	if err != nil {
		log.Fatal(err)
	}
	for _, u := range usage {
		fmt.Println(u.Meter, "used", u.Used, "held", u.Held)
	}
	// Output:
	// input_tokens used 900 held 0
	// output_tokens used 250 held 0
}

func ExampleConcurrent() {
	ctx, caller := context.Background(), planlimit.Caller{Account: "acme", Plan: "pro"}
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{planlimit.Concurrent(1)}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil)
	if err != nil {
		log.Fatal(err)
	}
	start := func() planlimit.Decision {
		d, err := lim.Decide(ctx, caller)
		if err != nil {
			log.Fatal(err)
		}
		return d
	}

	running := start()
	fmt.Println(start().Code)
	if err := running.SettleAll(ctx, nil); err != nil { // over HTTP, the end of the handler frees the slot
		log.Fatal(err)
	}
	next := start()
	fmt.Println(next.Allowed, next.SettleAll(ctx, nil))
	// Output:
	// CONCURRENCY_LIMIT_EXCEEDED
	// true <nil>
}

func ExampleHoldFor() {
	ctx, caller := context.Background(), planlimit.Caller{Account: "acme", Plan: "pro"}
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{planlimit.PerMonth(1_000).Of("gpu_seconds")}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil)
	if err != nil {
		log.Fatal(err)
	}

	d, err := lim.Decide(ctx, caller, planlimit.Reserve("gpu_seconds", 600), planlimit.HoldFor(time.Hour))
	if !d.Allowed {
		log.Fatal(d.Code, err)
	}
	token := d.Token() // keep it with the job

	// Later, on any replica:
	job, err := lim.Resume(ctx, token)
	if err != nil {
		log.Fatal(err)
	}
	if err := job.SettleAll(ctx, planlimit.Amounts{"gpu_seconds": 140}); err != nil {
		log.Fatal(err)
	}

	usage, err := lim.Usage(ctx, caller)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("used", usage[0].Used, "held", usage[0].Held)
	// Output: used 140 held 0
}

func ExampleLimiter_Resume() {
	ctx := context.Background()
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{planlimit.Concurrent(2)}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil)
	if err != nil {
		log.Fatal(err)
	}
	d, err := lim.Decide(ctx, planlimit.Caller{Account: "acme", Plan: "pro"}, planlimit.HoldFor(time.Hour))
	if !d.Allowed {
		log.Fatal(d.Code, err)
	}
	token := d.Token()

	for range 2 { // a queue may deliver a message twice
		job, err := lim.Resume(ctx, token)
		if err == nil {
			err = job.Cancel(ctx)
		}
		switch {
		case errors.Is(err, planlimit.ErrSettled):
			fmt.Println("done already")
		case err != nil:
			log.Fatal(err)
		default:
			fmt.Println("cancelled")
		}
	}
	// Output:
	// cancelled
	// done already
}

func ExampleGrant() {
	ctx := context.Background()
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{planlimit.PerMonth(100).WithOverage()}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil)
	if err != nil {
		log.Fatal(err)
	}
	caller := planlimit.Caller{Account: "acme", Plan: "pro", Grants: []planlimit.Grant{
		{ID: "order-1042", Limit: "month", Amount: 50},
	}}

	for _, cost := range []int64{120, 50} {
		d, err := lim.Decide(ctx, caller, planlimit.Cost(cost))
		if err != nil {
			log.Fatal(err)
		}
		u := d.Usage[0]
		fmt.Println("used", u.Used, "granted", u.Granted, "overage", u.Overage, "grants left", u.GrantsLeft)
	}
	// Output:
	// used 120 granted 20 overage 0 grants left 30
	// used 170 granted 50 overage 20 grants left 0
}

func ExampleGrant_prepaid() {
	plans := planlimit.Plans{"prepaid": {Limits: []planlimit.Limit{
		planlimit.PerMonth(0).Of("usd_micros").Unit("USD", 6), // named usd_micros-month
	}}}
	caller := planlimit.Caller{Account: "acme", Plan: "prepaid", Grants: []planlimit.Grant{
		{ID: "order-1042", Limit: "usd_micros-month", Amount: 5_000_000},
	}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil)
	if err != nil {
		log.Fatal(err)
	}

	for range 2 {
		d, err := lim.Decide(context.Background(), caller, planlimit.Use("usd_micros", 3_000_000))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%d left, code %q\n", d.Usage[0].GrantsLeft, d.Code)
	}
	// Output:
	// 2000000 left, code ""
	// 2000000 left, code "QUOTA_EXCEEDED"
}
