package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // for the zone, on any machine

	"github.com/go-chi/chi/v5"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/client"
	"github.com/planlimit/planlimit/otellimit"
)

// A feature makes the operation that is timed for it.
type feature struct {
	name  string
	setUp func() func(c *caller, account string)
}

func newLimiter(identify planlimit.Identify, opts ...planlimit.Option) *planlimit.Limiter {
	bulk := planlimit.PerSecond(plenty).PerKey().On("bulk")
	return must(planlimit.New(planlimit.NewMemoryStore(), plansOf(fullPlan(true), bulk), identify, opts...))
}

// served times requests that must get the given status.
func served(name string, status int, handler func() http.Handler) feature {
	return feature{name, func() func(*caller, string) {
		h := handler()
		return func(c *caller, account string) {
			if c.call(h, account, account); c.status != status {
				panic(fmt.Sprintf("%s: status %d", name, c.status))
			}
		}
	}}
}

func withOptions(name string, opts ...planlimit.Option) feature {
	return served(name, http.StatusOK, func() http.Handler { return newLimiter(identify, opts...).Handler(nothing) })
}

func withCaller(name string, template planlimit.Caller, opts ...planlimit.Option) feature {
	return served(name, http.StatusOK, func() http.Handler {
		return newLimiter(func(r *http.Request) (planlimit.Caller, error) {
			caller := template
			caller.Account, caller.Key, caller.Plan = accountOf(r), keyOf(r), "plan"
			return caller, nil
		}, opts...).Handler(nothing)
	})
}

func withRoute(name string, beneath bool, opts ...planlimit.RouteOption) feature {
	return served(name, http.StatusOK, func() http.Handler {
		l := newLimiter(identify)
		if beneath {
			return l.Handler(l.Route(opts...)(nothing))
		}
		return l.Route(opts...)(nothing)
	})
}

func refusedWith(name string, opts ...planlimit.Option) feature {
	return feature{name, func() func(*caller, string) {
		h := planlimit.Middleware(planlimit.NewMemoryStore(), plansOf([]rule{{1, time.Hour, false}}), identify, opts...)(nothing)
		return func(c *caller, account string) { c.call(h, account, account) }
	}}
}

func direct(name string, op func(*planlimit.Limiter, planlimit.Caller)) feature {
	return feature{name, func() func(*caller, string) {
		l := newLimiter(identify)
		return func(_ *caller, account string) { op(l, planlimit.Caller{Account: account, Key: account, Plan: "plan"}) }
	}}
}

func onChi(middleware ...func(http.Handler) http.Handler) http.Handler {
	r := chi.NewRouter()
	r.Use(middleware...)
	r.Get("/v1/items", nothing)
	return r
}

func withAPIKey(name string, opts ...planlimit.KeyOption) feature {
	return feature{name, func() func(*caller, string) {
		h := newLimiter(planlimit.APIKey(func(_ context.Context, key string) (planlimit.Caller, error) {
			return planlimit.Caller{Account: key, Key: key, Plan: "plan"}, nil
		}, opts...)).Handler(nothing)
		return func(c *caller, key string) {
			c.request.RemoteAddr, c.apiKey[0] = "192.0.2.1:4000", key
			clear(c.header)
			h.ServeHTTP(c, c.request)
		}
	}}
}

func batchOf(name string, records int) feature {
	return feature{name, func() func(*caller, string) {
		l := newLimiter(identify)
		h := l.Route(planlimit.Group("bulk"), planlimit.Batch(planlimit.JSONArray("records")))(nothing)
		const record = `{"id":12345,"email":"someone@example.com","tags":["a","b"]},`
		body := []byte(`{"records":[` + strings.TrimSuffix(strings.Repeat(record, records), ",") + `]}`)
		return func(c *caller, account string) {
			c.request.Body, c.request.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
			if !c.call(h, account, account) {
				panic("the batch was refused")
			}
		}
	}}
}

// withLimit times a request to a route, on a full plan and one more limit.
func withLimit(name string, limit planlimit.Limit, opts ...planlimit.RouteOption) feature {
	return served(name, http.StatusOK, func() http.Handler {
		return must(planlimit.New(planlimit.NewMemoryStore(), plansOf(fullPlan(true), limit), identify)).Route(opts...)(nothing)
	})
}

func usagePage(name, accept string) feature {
	return feature{name, func() func(*caller, string) {
		now := time.Now()
		h := newLimiter(identify, planlimit.WithClock(func() time.Time { return now })).UsageHandler()
		return func(c *caller, account string) {
			now = now.Add(10 * time.Millisecond) // which keeps under the page's own limit
			c.request.Header.Set("Accept", accept)
			if !c.call(h, account, account) {
				panic("the usage page was refused")
			}
		}
	}}
}

// answering is a server that takes no time.
type answering http.Response

func (a *answering) RoundTrip(*http.Request) (*http.Response, error) { return (*http.Response)(a), nil }

func transport(name string, opts ...client.Option) feature {
	return feature{name, func() func(*caller, string) {
		answer := newCaller(0)
		answer.call(newLimiter(identify).Handler(nothing), "account", "key")
		t := client.NewTransport(&answering{StatusCode: http.StatusOK, Header: answer.header, Body: http.NoBody}, opts...)
		r := must(http.NewRequest(http.MethodGet, "https://api.example.com/v1/items", nil))
		return func(*caller, string) {
			response, err := t.RoundTrip(r)
			check(err)
			check(response.Body.Close())
		}
	}}
}

func features(s *scope) []feature {
	ctx, anchor := context.Background(), time.Date(2025, 1, 31, 9, 30, 0, 0, time.UTC)
	newYork := planlimit.WithZone(must(time.LoadLocation("America/New_York")))
	onError := planlimit.WithRefunds(func(status int) bool { return status >= 500 })
	metrics := must(otellimit.New(metric.NewMeterProvider(metric.WithReader(metric.NewManualReader()))))
	return []feature{
		served("three stacked httprate limiters", http.StatusOK, func() http.Handler { return httpratePeer.wrap(s, fullPlan(true), nothing) }),
		withOptions("Handler"),
		served("Handler, one of several mounts", http.StatusOK, func() http.Handler {
			l := newLimiter(identify)
			l.Handler(nothing)
			return l.Handler(nothing)
		}),
		served("chi alone", http.StatusOK, func() http.Handler { return onChi() }),
		served("Handler on chi", http.StatusOK, func() http.Handler { return onChi(newLimiter(identify).Handler) }),
		withAPIKey("APIKey"),
		withAPIKey("APIKey with the guard", planlimit.WithGuard(10, time.Minute, planlimit.PeerAddress)),
		{"ByAddress", func() func(*caller, string) {
			h := newLimiter(planlimit.ByAddress("plan", planlimit.PeerAddress)).Handler(nothing)
			return func(c *caller, _ string) { c.call(h, "", "[2001:db8::1]:4000") }
		}},
		withCaller("overrides", planlimit.Caller{Overrides: []planlimit.Override{
			{Limit: "second", Max: 2 * plenty}, {Limit: "month", Max: 2 * plenty, From: anchor, Until: anchor.AddDate(50, 0, 0)},
		}}),
		withCaller("billing anchor", planlimit.Caller{BillingAnchor: anchor}),
		withCaller("billing anchor in a zone", planlimit.Caller{BillingAnchor: anchor}, newYork),
		served("overage with a cap", http.StatusOK, func() http.Handler {
			plans := plansOf(fullPlan(true)[:2], planlimit.PerMonth(1).WithOverageCap(plenty))
			return planlimit.Middleware(planlimit.NewMemoryStore(), plans, identify)(nothing)
		}),
		withOptions("IETF fields", planlimit.WithHeaders(planlimit.IETFHeaders)),
		withOptions("shadow mode", planlimit.WithName("trial"), planlimit.WithShadow()),
		withOptions("observer and events", planlimit.WithObserver(planlimit.Observer{
			Decision: func(context.Context, planlimit.Decision) {}, Event: func(context.Context, planlimit.Event) {},
		})),
		withOptions("OpenTelemetry metrics", planlimit.WithObserver(metrics)),
		withRoute("route with a group and a cost", false, planlimit.Group("bulk"), planlimit.Cost(5)),
		withRoute("the same beneath Handler", true, planlimit.Group("bulk"), planlimit.Cost(5)),
		withRoute("PerRequest", false, planlimit.PerRequest(func(*http.Request) ([]planlimit.RouteOption, error) {
			return []planlimit.RouteOption{planlimit.Group("bulk")}, nil
		})),
		withLimit("a meter", planlimit.PerMonth(plenty*plenty/100).Of("rows"), planlimit.Use("rows", 10)),
		withLimit("a label", planlimit.PerMonth(plenty).Per("project"), planlimit.Label("project", "research")),
		withLimit("a concurrency limit", planlimit.Concurrent(8)),
		withLimit("a shared limit", planlimit.PerSecond(plenty).Shared()),
		withCaller("two grants", planlimit.Caller{
			Overrides: []planlimit.Override{{Limit: "month", Max: 0}},
			Grants:    []planlimit.Grant{{ID: "paid", Limit: "month", Amount: plenty}, {ID: "trial", Limit: "month", Amount: 10, Until: anchor.AddDate(50, 0, 0)}},
		}),
		direct("a job: Decide, Token, Resume and Settle", func(l *planlimit.Limiter, c planlimit.Caller) {
			token := must(l.Decide(ctx, c, planlimit.HoldFor(time.Hour))).Token()
			check(must(l.Resume(ctx, token)).Settle(ctx, 7))
		}),
		served("settling", http.StatusOK, func() http.Handler {
			return newLimiter(identify, planlimit.WithDecisionInContext()).Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				d, _ := planlimit.FromContext(r.Context())
				check(d.Settle(r.Context(), 7))
			}))
		}),
		withOptions("refunds on, none due", onError),
		served("a refund", http.StatusBadGateway, func() http.Handler {
			return newLimiter(identify, onError).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(http.StatusBadGateway)
			}))
		}),
		refusedWith("refusal as Expand", planlimit.WithFormat(planlimit.ExpandFormat)),
		refusedWith("refusal as problem details", planlimit.WithFormat(planlimit.ProblemFormat)),
		direct("Decide", func(l *planlimit.Limiter, c planlimit.Caller) { must(l.Decide(ctx, c)) }),
		direct("Usage", func(l *planlimit.Limiter, c planlimit.Caller) { must(l.Usage(ctx, c)) }),
		direct("Credit", func(l *planlimit.Limiter, c planlimit.Caller) { check(l.Credit(ctx, c, "month", 1)) }),
		batchOf("batch of 1 record", 1),
		batchOf("batch of 100 records, 6 kB", 100),
		batchOf("batch of 1,000 records, 60 kB", 1_000),
		usagePage("usage handler, JSON", "application/json"),
		usagePage("usage handler, page", "text/html"),
		transport("client transport"),
		transport("client transport with pacing, keys and warnings", client.WithPacing(),
			client.WithKeys("https://api.example.com", "X-API-Key", "one", "two"), client.WithWarning(func(client.Warning) {})),
	}
}

func featureSuite(s *scope) {
	accounts := newIDs(1_000)
	all := slices.DeleteFunc(features(s), func(f feature) bool { return !wanted(f.name) })
	samples := make([][]float64, len(all))
	for range *rounds {
		for i, f := range all {
			op := f.setUp()
			samples[i] = append(samples[i], nanosPerCall(1, func(c *caller) { op(c, c.pick(accounts)) }))
		}
	}
	table("Features, on a full plan with a per-key limit, 1,000 accounts and one core", "feature", "ns")
	for i, f := range all {
		row(f.name, whole(median(samples[i])))
	}
	if name := "refusing a batch of 8 million records, 16 MB"; wanted(name) {
		h := newLimiter(identify).Route(planlimit.Batch(planlimit.JSONArray("")))(nothing)
		body := "[" + strings.Repeat("0,", 8_000_000) + "0]"
		t := timeEach(1, 20, forever, func(c *caller, _ int) bool {
			c.request.Body, c.request.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
			return c.call(h, "account", "key")
		})
		row(name, whole(float64(t.sorted[len(t.sorted)/2])))
	}
}
