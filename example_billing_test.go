package planlimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/planlimit/planlimit"
)

func ExampleOverride() {
	identify := func(*http.Request) (planlimit.Caller, error) {
		return planlimit.Caller{Account: "acme", Plan: "enterprise", Overrides: []planlimit.Override{
			{Limit: "second", Max: 2_000},                                    // by contract
			{Limit: "second", Max: 5_000, Until: january10().Add(time.Hour)}, // for a launch
		}}, nil
	}
	now := january10()
	api := planlimit.Middleware(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), identify,
		planlimit.WithClock(func() time.Time { return now }))(hello)

	fmt.Println(call(api, "/", "").Header().Get("X-RateLimit-Limit"))
	now = now.Add(time.Hour)
	fmt.Println(call(api, "/", "").Header().Get("X-RateLimit-Limit"))
	// Output:
	// 5000
	// 2000
}

func ExampleLimit_WithOverageCap() {
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{planlimit.PerMonth(2).WithOverageCap(1)}}}
	api := planlimit.Middleware(planlimit.NewMemoryStore(), plans, onPlan("pro"))(hello)

	for range 4 {
		w := call(api, "/", "")
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining-Month"))
	}
	// Output:
	// 200 1
	// 200 0
	// 200 0
	// 403 0
}

func ExampleCaller_billingAnchor() {
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{planlimit.PerMonth(1_000)}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, onPlan("pro"), planlimit.WithClock(january10))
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

func ExampleWithZone() {
	tokyo, err := time.LoadLocation("Asia/Tokyo")
	if err != nil {
		log.Fatal(err)
	}
	plans := planlimit.Plans{"trial": {Limits: []planlimit.Limit{planlimit.PerDay(1)}}}
	api := planlimit.Middleware(planlimit.NewMemoryStore(), plans, onPlan("trial"),
		planlimit.WithZone(tokyo), planlimit.WithClock(january10))(hello) // 21:00 there

	call(api, "/", "")
	fmt.Println(call(api, "/", "").Header().Get("Retry-After"))
	// Output: 10800
}

func ExampleLimiter_Usage() {
	lim, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), onPlan("free"), planlimit.WithClock(january10))
	if err != nil {
		log.Fatal(err)
	}
	call(lim.Handler(hello), "/", "")

	usage, err := lim.Usage(context.Background(), planlimit.Caller{Account: "acme", Plan: "free"})
	if err != nil {
		log.Fatal(err)
	}
	for _, u := range usage {
		fmt.Println(u.Limit, u.Used, "of", u.Max)
	}
	// Output:
	// second 1 of 20
	// day 1 of 500
	// month 1 of 1000
	// bulk-second 0 of 1
}

func ExampleLimiter_Credit() {
	lim, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), onPlan("free"))
	if err != nil {
		log.Fatal(err)
	}
	call(lim.Route(planlimit.Cost(300))(hello), "/", "")

	if err := lim.Credit(context.Background(), planlimit.Caller{Account: "acme", Plan: "free"}, "month", 200); err != nil {
		log.Fatal(err)
	}
	fmt.Println(call(lim.Handler(hello), "/", "").Header().Get("X-RateLimit-Remaining-Month"))
	// Output: 899
}

func ExampleLimiter_Statements() {
	now := january10()
	lim, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), onPlan("growth"),
		planlimit.WithClock(func() time.Time { return now }))
	if err != nil {
		log.Fatal(err)
	}
	call(lim.Route(planlimit.Cost(100_250))(hello), "/", "")
	now = now.AddDate(0, 1, 0)

	january := planlimit.StatementQuery{
		Limit:     "month",
		EndsAfter: time.Date(2028, time.January, 1, 0, 0, 0, 0, time.UTC),
		EndsBy:    time.Date(2028, time.February, 1, 0, 0, 0, 0, time.UTC),
	}
	for s, err := range lim.Statements(context.Background(), january) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(s.Account, "used", s.Used, "overage", s.Overage, "final", s.Final)
	}
	// Output: acme used 100250 overage 250 final true
}

func ExampleObserver() {
	notify := planlimit.Observer{Event: func(_ context.Context, e planlimit.Event) {
		fmt.Println(e.Caller.Account, e.Kind, "at", e.Usage.Used, "of", e.Usage.Max)
	}}
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{planlimit.PerMonth(10).WithOverage()}}}
	api := planlimit.Middleware(planlimit.NewMemoryStore(), plans, onPlan("pro"), planlimit.WithObserver(notify))(hello)

	for range 20 {
		call(api, "/", "")
	}
	// Output:
	// acme warning at 8 of 10
	// acme used_up at 10 of 10
	// acme overage at 11 of 10
}
