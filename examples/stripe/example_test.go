package stripe_test

import (
	"context"
	"fmt"
	"time"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/examples/stripe"
	"github.com/planlimit/planlimit/examples/stripe/internal/stripetest"
)

// A service passes its own limiter and stripe-go's NewClient(key), and then calls
// go reporter.Run(ctx, 5*time.Minute).
func Example() {
	ctx := context.Background()
	start := time.Date(2028, time.January, 1, 0, 0, 0, 0, time.UTC)
	now := func() time.Time { return start.AddDate(0, 0, 20) }
	server := stripetest.New(now)
	client, stop := stripetest.Dial(server)
	defer stop()
	meterID := stripetest.HourlyMeter

	lim, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), nil, planlimit.WithClock(now))
	if err != nil {
		panic(err)
	}
	if err := lim.SetUsage(ctx, planlimit.Caller{Account: "acme", Plan: "growth"}, "month", 112_345); err != nil {
		panic(err)
	}

	customers := map[string]string{"acme": "cus_acme"}
	reporter := &stripe.Reporter{
		Limiter: lim, Limit: "month",
		Client: client, MeterID: meterID,
		Customer: func(_ context.Context, account string) (string, error) { return customers[account], nil },
	}
	reporter.Now = now
	for range 3 {
		if err := reporter.Report(ctx); err != nil {
			panic(err)
		}
	}

	end := start.AddDate(0, 1, 0)
	fmt.Println(server.Invoice("cus_acme", start, end, end.Add(time.Hour)))
	// Output: 12345
}
