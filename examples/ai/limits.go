package main

import (
	"net/http"
	"slices"

	"github.com/planlimit/planlimit"
)

// Money is counted in millionths of a dollar.
const dollar, cent = 1_000_000, 10_000

func plans() planlimit.Plans {
	common := []planlimit.Limit{
		planlimit.Concurrent(3),          // for an organisation
		planlimit.Concurrent(5).Shared(), // for all of them together
		planlimit.PerMonth(planlimit.Unlimited).Of("usd_micros").Per("project"),
	}
	for _, m := range models {
		common = append(common,
			planlimit.PerMinute(m.requests).On(m.name),
			planlimit.PerMinute(m.inputTokens).Of("input_tokens").On(m.name),
			planlimit.PerMinute(m.outputTokens).Of("output_tokens").On(m.name))
	}
	withBudget := func(n int64) planlimit.Plan {
		return planlimit.Plan{Limits: slices.Concat([]planlimit.Limit{planlimit.PerMonth(n).Of("usd_micros").Unit("USD", 6)}, common)}
	}
	return planlimit.Plans{"team": withBudget(50 * dollar), "starter": withBudget(250 * cent), "prepaid": withBudget(0)}
}

// reserve holds the most that a request can come to, until generate says what it did.
func reserve(r *http.Request) ([]planlimit.RouteOption, error) {
	q, err := parseQuery(r)
	if err != nil {
		return nil, err
	}
	return []planlimit.RouteOption{
		planlimit.Group(q.model.name),
		planlimit.Use("input_tokens", q.inputTokens),
		planlimit.Reserve("output_tokens", q.maxTokens),
		planlimit.Reserve("usd_micros", q.price(q.maxTokens)),
	}, nil
}
