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

func ExamplePlans() {
	plans := planlimit.Plans{
		"starter": {Limits: []planlimit.Limit{planlimit.PerMinute(2).PerKey(), planlimit.PerMonth(1_000)}},
		"scale":   {Limits: []planlimit.Limit{planlimit.PerMinute(600).PerKey(), planlimit.PerMonth(50_000).WithOverage()}},
	}
	identify := func(*http.Request) (planlimit.Caller, error) {
		return planlimit.Caller{Account: "acme", Key: "key-1", Plan: "starter"}, nil
	}
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	api := planlimit.Middleware(planlimit.NewMemoryStore(), plans, identify)(hello)

	for range 3 {
		w := httptest.NewRecorder()
		api.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code)
	}
	// Output:
	// 200
	// 200
	// 429
}

func ExampleParsePlans() {
	plans, err := planlimit.ParsePlans([]byte(`{"growth": {"max_batch": 1000, "limits": [
		{"max": 100, "per": "second", "per_key": true},
		{"max": 100000, "per": "month", "overage": true}]}}`))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(plans["growth"].Limits), "limits")

	_, err = planlimit.ParsePlans([]byte(`{"growth": {"limits": [{"max": "100,000", "per": "month"}]}}`))
	fmt.Println(err)
	// Output:
	// 2 limits
	// planlimit: plan "growth": limit 1 ("month"): field "max": "100,000" is not a whole number without separators, or "unlimited"
}

func ExampleLimiter_SetPlans() {
	ctx := context.Background()
	lim, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), nil)
	if err != nil {
		log.Fatal(err)
	}

	for _, quota := range []int64{100, 500} {
		if err := lim.SetPlans(planlimit.Plans{"pro": {Limits: []planlimit.Limit{planlimit.PerMonth(quota)}}}); err != nil {
			log.Fatal(err)
		}
		d, err := lim.Decide(ctx, planlimit.Caller{Account: "acme", Plan: "pro"})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(d.Usage[0].Used, "of", d.Usage[0].Max) // usage carries over
	}
	// Output:
	// 1 of 100
	// 2 of 500
}

func ExampleOverride() {
	now := time.Date(2028, time.January, 10, 12, 0, 0, 0, time.UTC)
	lim, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), nil, planlimit.WithClock(func() time.Time { return now }))
	if err != nil {
		log.Fatal(err)
	}
	caller := planlimit.Caller{Account: "acme", Plan: "enterprise", Overrides: []planlimit.Override{
		{Limit: "second", Max: 2_000},                            // by contract
		{Limit: "second", Max: 5_000, Until: now.Add(time.Hour)}, // for a launch
	}}

	for range 2 {
		usage, err := lim.Usage(context.Background(), caller)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(usage[0].Max)
		now = now.Add(time.Hour)
	}
	// Output:
	// 5000
	// 2000
}

func ExampleLimiter_Check() {
	lim, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), nil)
	if err != nil {
		log.Fatal(err)
	}

	fmt.Println(lim.Check(planlimit.Caller{
		Account: "acme", Plan: "growth",
		Overrides: []planlimit.Override{{Limit: "monthly", Max: 200_000}},
		Grants:    []planlimit.Grant{{ID: "gift-1", Limit: "month", Amount: -5}},
	}))
	// Output:
	// planlimit: account "acme": override of "monthly": no plan has a limit of that name for one account
	// planlimit: account "acme": grant "gift-1": the amount is -5: use from 0 to 2^53
}

func ExampleLimit_Per() {
	ctx := context.Background()
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{
		planlimit.PerMonth(1_000),
		planlimit.PerMonth(2).Per("project"), // named project-month
	}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil)
	if err != nil {
		log.Fatal(err)
	}

	for _, project := range []string{"web", "web", "web", "mobile"} {
		caller := planlimit.Caller{Account: "acme", Plan: "pro", Labels: map[string]string{"project": project}}
		d, err := lim.Decide(ctx, caller)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(project, d.Allowed)
	}
	// Output:
	// web true
	// web true
	// web false
	// mobile true
}

func ExampleLimit_Shared() {
	plans := planlimit.Plans{"pro": {Limits: []planlimit.Limit{
		planlimit.PerMonth(1_000),
		planlimit.PerMinute(2).Shared(), // all that the back end can take
	}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil)
	if err != nil {
		log.Fatal(err)
	}

	for _, account := range []string{"acme", "globex", "initech"} {
		d, err := lim.Decide(context.Background(), planlimit.Caller{Account: account, Plan: "pro"})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(account, d.Allowed, "used", d.Usage[0].Used)
	}
	// Output:
	// acme true used 1
	// globex true used 1
	// initech false used 0
}

func ExampleWithClock() {
	now := time.Date(2028, time.January, 10, 12, 0, 0, 0, time.UTC)
	plans := planlimit.Plans{"trial": {Limits: []planlimit.Limit{planlimit.PerDay(1)}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil, planlimit.WithClock(func() time.Time { return now }))
	if err != nil {
		log.Fatal(err)
	}

	for range 3 {
		d, err := lim.Decide(context.Background(), planlimit.Caller{Account: "acme", Plan: "trial"})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(now.Format("Jan 2 15:04"), d.Allowed)
		now = now.Add(6 * time.Hour)
	}
	// Output:
	// Jan 10 12:00 true
	// Jan 10 18:00 false
	// Jan 11 00:00 true
}

func ExampleWithZone() {
	tokyo, err := time.LoadLocation("Asia/Tokyo")
	if err != nil {
		log.Fatal(err)
	}
	plans := planlimit.Plans{"trial": {Limits: []planlimit.Limit{planlimit.PerDay(100)}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil, planlimit.WithZone(tokyo))
	if err != nil {
		log.Fatal(err)
	}

	usage, err := lim.Usage(context.Background(), planlimit.Caller{Account: "acme", Plan: "trial"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the day ends at", usage[0].Reset.UTC().Format("15:04 MST"))
	// Output: the day ends at 15:00 UTC
}
