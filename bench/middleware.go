package main

import (
	"fmt"
	"math"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
)

// A setUp is what every limiter in a table is asked to do.
type setUp struct {
	name     string
	rules    []rule
	accounts []int
	own      contender
	router   func(http.Handler) http.Handler // nil for none
}

func middlewareSuite(*scope) {
	all, many := []int{1, 1_000, 100_000}, []int{1_000, 100_000}
	for _, plan := range []setUp{
		{"one limit", oneLimit(false), all, ours, nil},
		{"full plan", fullPlan(false), all, ours, nil},
		{"one limit per key", oneLimit(true), all, ours, nil},
		{"full plan per key", fullPlan(true), all, ours, nil},
		{"refusal", []rule{{1, time.Hour, false}}, all, ours, nil},
		{"billed request on net/http", fullPlan(true), many, billed, nil},
		{"billed request on chi", fullPlan(true), many, billed, chiRoute},
	} {
		var ratios []float64
		for _, accounts := range plan.accounts {
			for _, cores := range []int{1, 2} {
				name := fmt.Sprintf("%s / %d", whole(accounts), cores)
				if !wanted(plan.name + ": " + name) {
					continue
				}
				if ratios == nil {
					table("Nanoseconds a request: "+plan.name, columns("accounts / cores", "fastest peer / planlimit")...)
				}
				ratios = append(ratios, compare(name, plan, newIDs(accounts), cores))
			}
		}
		if len(ratios) > 1 && !*alone {
			fmt.Printf("\nGeometric mean: %s\n", times(geometricMean(ratios)))
		}
	}
}

func chiRoute(h http.Handler) http.Handler {
	r := chi.NewRouter()
	r.Method(http.MethodGet, "/v1/items", h)
	return r
}

// compare prints one row, and returns how many times faster planlimit is than
// its fastest peer. Limiters take turns, so a slow spell of the machine falls on all.
func compare(name string, plan setUp, accounts ids, cores int) float64 {
	all, rules := contenders(), plan.rules
	all[0] = plan.own
	samples := make([][]float64, len(all))
	for range *rounds {
		for i, limiter := range all {
			within(func(s *scope) {
				h := limiter.wrap(s, rules, nothing)
				if plan.router != nil {
					h = plan.router(h)
				}
				for c, j := newCaller(0), 0; j < accounts.len(); j++ {
					c.call(h, accounts.at(j), accounts.at(j))
				}
				samples[i] = append(samples[i], nanosPerCall(cores, func(c *caller) {
					id := c.pick(accounts)
					if served := c.call(h, id, id); i == 0 && served != (rules[0].n == plenty) {
						panic("planlimit answered " + http.StatusText(c.status))
					}
				}))
			})
		}
	}
	cells, best := []string{name}, math.Inf(1)
	for i := range all {
		if cells = append(cells, whole(median(samples[i]))); i > 0 {
			best = min(best, median(samples[i]))
		}
	}
	lead := best / median(samples[0])
	row(append(cells, times(lead))...)
	return lead
}

func geometricMean(ratios []float64) float64 {
	product := 1.0
	for _, r := range ratios {
		product *= r
	}
	return math.Pow(product, 1/float64(len(ratios)))
}

func memorySuite(*scope) {
	table("Memory, on a full plan with a per-key limit and 32-byte ids", columns("")...)
	accounts := newIDs(200_000)
	bytes, allocations := []string{"bytes an account"}, []string{"allocations a request"}
	for _, limiter := range contenders() {
		within(func(s *scope) {
			before := liveHeap()
			h, c := limiter.wrap(s, fullPlan(true), nothing), newCaller(0)
			for i := range accounts.len() {
				c.call(h, strings.Clone(accounts.at(i)), strings.Clone(accounts.at(i))) // as if parsed from a request
			}
			bytes = append(bytes, whole(float64(liveHeap()-before)/float64(accounts.len())))
			const calls = 1000
			allocations = append(allocations, fmt.Sprintf("%.2f", testing.AllocsPerRun(10, func() {
				for range calls {
					c.call(h, accounts.at(0), accounts.at(0))
				}
			})/calls))
			s.Cleanup(runtime.GC) // which lets finalizers free a peer before the next is measured
		})
		time.Sleep(100 * time.Millisecond)
	}
	row(bytes...)
	row(allocations...)
}
