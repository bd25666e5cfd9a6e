package planlimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/planlimit/planlimit"
)

func ExampleLimit_WithOverageCap() {
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{planlimit.PerMonth(2).WithOverageCap(1)}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil)
	if err != nil {
		log.Fatal(err)
	}

	for range 4 {
		d, err := lim.Decide(context.Background(), planlimit.Caller{Account: "acme", Plan: "pro"})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(d.Allowed, "used", d.Usage[0].Used, "overage", d.Usage[0].Overage)
	}
	// Output:
	// true used 1 overage 0
	// true used 2 overage 0
	// true used 3 overage 1
	// false used 3 overage 1
}

func ExampleCaller_billingAnchor() {
	now := time.Date(2028, time.January, 10, 12, 0, 0, 0, time.UTC)
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{planlimit.PerMonth(1_000)}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil, planlimit.WithClock(func() time.Time { return now }))
	if err != nil {
		log.Fatal(err)
	}

	subscribed := time.Date(2027, time.March, 20, 9, 30, 0, 0, time.UTC)
	usage, err := lim.Usage(context.Background(), planlimit.Caller{Account: "acme", Plan: "pro", BillingAnchor: subscribed})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(usage[0].Start.Format(time.DateTime), "to", usage[0].Reset.Format(time.DateTime))
	// Output: 2027-12-20 09:30:00 to 2028-01-20 09:30:00
}

func ExampleLimiter_Usage() {
	ctx, caller := context.Background(), planlimit.Caller{Account: "acme", Key: "key-1", Plan: "free"}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), nil)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := lim.Decide(ctx, caller); err != nil {
		log.Fatal(err)
	}

	usage, err := lim.Usage(ctx, caller)
	if err != nil {
		log.Fatal(err)
	}
	for _, u := range usage {
		if u.Window == 0 { // a quota
			fmt.Println(u.Limit, u.Used, "of", u.Max)
		}
	}
	// Output:
	// day 1 of 500
	// month 1 of 1000
}

func ExampleLimiter_Credit() {
	ctx, caller := context.Background(), planlimit.Caller{Account: "acme", Plan: "pro"}
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{planlimit.PerMonth(100).WithOverage()}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := lim.Decide(ctx, caller, planlimit.Cost(150)); err != nil {
		log.Fatal(err)
	}

	if err := lim.Credit(ctx, caller, "month", 30); err != nil {
		log.Fatal(err)
	}
	usage, err := lim.Usage(ctx, caller)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("used", usage[0].Used, "overage", usage[0].Overage)
	// Output: used 120 overage 20
}

func ExampleLimiter_Statements() {
	ctx := context.Background()
	now := time.Date(2028, time.January, 10, 12, 0, 0, 0, time.UTC)
	lim, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), nil, planlimit.WithClock(func() time.Time { return now }))
	if err != nil {
		log.Fatal(err)
	}
	if _, err := lim.Decide(ctx, planlimit.Caller{Account: "acme", Plan: "growth"}, planlimit.Cost(100_250)); err != nil {
		log.Fatal(err)
	}
	now = now.AddDate(0, 1, 0)

	january := planlimit.StatementQuery{
		Limit:     "month",
		EndsAfter: time.Date(2028, time.January, 1, 0, 0, 0, 0, time.UTC),
		EndsBy:    time.Date(2028, time.February, 1, 0, 0, 0, 0, time.UTC),
	}
	for s, err := range lim.Statements(ctx, january) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(s.Account, "used", s.Used, "of", s.Included, "overage", s.Overage, "final", s.Final)
	}
	// Output: acme used 100250 of 100000 overage 250 final true
}

func ExampleLabel() {
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{
		planlimit.PerMonth(1_000),
		planlimit.PerMonth(planlimit.Unlimited).Per("endpoint"), // refuses nothing
	}}}
	identify := func(*http.Request) (planlimit.Caller, error) {
		return planlimit.Caller{Account: "acme", Key: "key-1", Plan: "pro"}, nil
	}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, identify)
	if err != nil {
		log.Fatal(err)
	}
	export := lim.Route(planlimit.Label("endpoint", "export"), planlimit.Cost(50))
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	export(hello).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/export", nil))

	for s, err := range lim.Statements(context.Background(), planlimit.StatementQuery{Account: "acme", Limit: "endpoint-month"}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(s.Label, s.Used)
	}
	// Output: export 50
}

func ExampleObserver() {
	notify := planlimit.Observer{Event: func(_ context.Context, e planlimit.Event) {
		fmt.Println(e.Caller.Account, e.Kind, "at", e.Usage.Used, "of", e.Usage.Max)
	}}
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{planlimit.PerMonth(10).WithOverage()}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil, planlimit.WithObserver(notify))
	if err != nil {
		log.Fatal(err)
	}

	for range 20 {
		if _, err := lim.Decide(context.Background(), planlimit.Caller{Account: "acme", Plan: "pro"}); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// acme warning at 8 of 10
	// acme used_up at 10 of 10
	// acme overage at 11 of 10
}

func ExampleLimiter_SetUsage() {
	ctx, caller := context.Background(), planlimit.Caller{Account: "acme", Plan: "growth"}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), nil)
	if err != nil {
		log.Fatal(err)
	}

	const usedSoFar = 104_000 // from the old limiter
	if err := lim.SetUsage(ctx, caller, "month", usedSoFar); err != nil {
		log.Fatal(err)
	}
	for s, err := range lim.Statements(ctx, planlimit.StatementQuery{Limit: "month"}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("used", s.Used, "overage", s.Overage)
	}
	// Output: used 104000 overage 4000
}

func ExampleLimiter_Erase() {
	ctx := context.Background()
	lim, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), nil)
	if err != nil {
		log.Fatal(err)
	}
	for _, account := range []string{"acme", "globex"} {
		if _, err := lim.Decide(ctx, planlimit.Caller{Account: account, Plan: "free"}); err != nil {
			log.Fatal(err)
		}
	}

	if err := lim.Erase(ctx, "acme"); err != nil {
		log.Fatal(err)
	}
	for s, err := range lim.Statements(ctx, planlimit.StatementQuery{Limit: "month"}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(s.Account)
	}
	// Output: globex
}

func ExampleLimiter_CopyTo() {
	ctx, caller := context.Background(), planlimit.Caller{Account: "acme", Plan: "pro"}
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{planlimit.PerMonth(1_000)}}}
	oldStore, newStore := planlimit.NewMemoryStore(), planlimit.NewMemoryStore() // or any others
	lim, err := planlimit.New(oldStore, plans, nil)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := lim.Decide(ctx, caller, planlimit.Cost(300)); err != nil {
		log.Fatal(err)
	}

	progress := func(copied int) { log.Print("copied ", copied) }
	if err := lim.CopyTo(ctx, newStore, progress); err != nil {
		log.Fatal(err)
	}

	if lim, err = planlimit.New(newStore, plans, nil); err != nil {
		log.Fatal(err)
	}
	usage, err := lim.Usage(ctx, caller)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(usage[0].Used)
	// Output: 300
}
