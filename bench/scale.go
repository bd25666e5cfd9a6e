package main

import (
	"context"
	"crypto/sha256"
	"math"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/planlimit/planlimit"
)

// A rig is a store under a scenario, and how hard to push it.
type rig struct {
	store   planlimit.Store
	callers int
	calls   int // for a scenario that does not fix their number
	many    int // accounts, in the smaller run
	nanos   atomic.Int64
}

func (r *rig) limiter(rules []rule, opts ...planlimit.Option) *planlimit.Limiter {
	return must(planlimit.New(r.store, plansOf(rules), identify, opts...))
}

func (r *rig) handler(rules []rule, opts ...planlimit.Option) http.Handler {
	return r.limiter(rules, opts...).Handler(nothing)
}

// ownClock is a clock that moves only by advance.
func (r *rig) ownClock() planlimit.Option {
	r.nanos.Store(time.Date(2028, 1, 31, 12, 0, 0, 0, time.UTC).UnixNano())
	return planlimit.WithClock(func() time.Time { return time.Unix(0, r.nanos.Load()) })
}

func (r *rig) advance(d time.Duration) { r.nanos.Add(int64(d)) }

func (r *rig) repeat(op func(*caller) bool) timing {
	return timeEach(r.callers, r.calls, *remoteRun, func(c *caller, _ int) bool { return op(c) })
}

func (r *rig) onceEach(h http.Handler, accounts ids) timing {
	return timeEach(r.callers, accounts.len(), forever, func(c *caller, i int) bool { return c.call(h, accounts.at(i), accounts.at(i)) })
}

// A scenario runs at a size, and at ten times that.
type scenario struct {
	name string
	size int // zero for the rig's number of accounts
	run  func(r *rig, n int) timing
}

var scenarios = []scenario{
	{"new accounts", 0, func(r *rig, n int) timing { return r.onceEach(r.handler(fullPlan(true)), newIDs(n)) }},
	{"accounts, even traffic", 0, func(r *rig, n int) timing {
		h, accounts := r.handler(fullPlan(true)), newIDs(n)
		r.onceEach(h, accounts)
		return r.repeat(func(c *caller) bool { id := c.pick(accounts); return c.call(h, id, id) })
	}},
	{"accounts, skewed traffic", 0, func(r *rig, n int) timing {
		h, accounts := r.handler(fullPlan(true)), newIDs(n)
		r.onceEach(h, accounts)
		return r.repeat(func(c *caller) bool {
			id := accounts.at(int(math.Pow(float64(n), float64(c.intN(1<<30))/(1<<30))) - 1) // the k-th gets a share of 1/k
			return c.call(h, id, id)
		})
	}},
	{"accounts rolling over at midnight", 0, func(r *rig, n int) timing {
		h, accounts := r.handler(fullPlan(true), r.ownClock()), newIDs(n)
		r.onceEach(h, accounts)
		r.advance(12 * time.Hour)
		return r.onceEach(h, accounts)
	}},
	{"keys of one account", 1_000, func(r *rig, n int) timing {
		h, keys := r.handler(fullPlan(true)), newIDs(n)
		return r.repeat(func(c *caller) bool { return c.call(h, "account", c.pick(keys)) })
	}},
	{"a second, kept full", 100_000, func(r *rig, n int) timing { return r.keptFull(rule{n, time.Second, true}) }},
	{"an hour, kept full", 1_000, func(r *rig, n int) timing { return r.keptFull(rule{n, time.Hour, true}) }},
	{"days of history", 37, func(r *rig, n int) timing {
		plans := plansOf(oneLimit(true), planlimit.PerDay(plenty).Keep(400*day), planlimit.PerMonth(plenty))
		h, accounts := planlimit.Middleware(r.store, plans, identify, r.ownClock())(nothing), newIDs(100)
		for range n {
			r.advance(day)
			r.onceEach(h, accounts)
		}
		return r.repeat(func(c *caller) bool { id := c.pick(accounts); return c.call(h, id, id) })
	}},
	{"accounts, reading usage", 0, func(r *rig, n int) timing {
		l, accounts := r.limiter(fullPlan(true)), newIDs(n)
		r.onceEach(l.Handler(nothing), accounts)
		return r.repeat(func(c *caller) bool {
			id := c.pick(accounts)
			_, err := l.Usage(context.Background(), planlimit.Caller{Account: id, Key: id, Plan: "plan"})
			return err == nil
		})
	}},
	{"accounts, settling on a route", 0, func(r *rig, n int) timing {
		l, accounts := r.limiter(fullPlan(true)), newIDs(n)
		r.onceEach(l.Handler(nothing), accounts)
		h := l.Route(planlimit.Cost(5))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if d, _ := planlimit.FromContext(r.Context()); d.Settle(r.Context(), 3) != nil {
				w.WriteHeader(http.StatusInternalServerError)
			}
		}))
		return r.repeat(func(c *caller) bool { id := c.pick(accounts); return c.call(h, id, id) })
	}},
	{"statements listed", 0, func(r *rig, n int) timing {
		l := r.limiter(fullPlan(true))
		r.onceEach(l.Handler(nothing), newIDs(n))
		listed := make(chan error, 1024)
		go func() {
			defer close(listed)
			for _, err := range l.Statements(context.Background(), planlimit.StatementQuery{Limit: "month"}) {
				listed <- err
			}
		}()
		return timeEach(1, n, forever, func(*caller, int) bool { err, ok := <-listed; return ok && err == nil })
	}},
}

// keptFull fills a window across its whole length, and then calls at the limit's
// own pace. Refusals are right here, so only other statuses are failures.
func (r *rig) keptFull(limit rule) timing {
	l := must(planlimit.New(r.store, plansOf(nil, planlimit.PerWindow(int64(limit.n), limit.period).PerKey().CountCost()), identify, r.ownClock()))
	const steps = 1000
	for range steps {
		must(l.Decide(context.Background(), planlimit.Caller{Account: "account", Key: "key", Plan: "plan"}, planlimit.Cost(int64(limit.n/steps))))
		r.advance(limit.period / steps)
	}
	h := l.Handler(nothing)
	return r.repeat(func(c *caller) bool {
		r.advance(limit.period / time.Duration(limit.n))
		return c.call(h, "account", "key") || c.status == http.StatusTooManyRequests
	})
}

// comparePauses shows how much of a maximum is the machine's, and how much is the
// price of any large Go heap.
func comparePauses() {
	table("Pauses: even traffic on a million accounts, in memory", "limiter", "calls a second", "p99.9", "max")
	r, accounts := &rig{callers: 1, calls: 5_000_000}, newIDs(1_000_000)
	show := func(name string, t timing) { row(name, t.rate(), t.quantile(0.999), t.quantile(1)) }
	block := make([]byte, 2048)
	show("none, only hashing 2 kB", r.repeat(func(*caller) bool { return sha256.Sum256(block) != [sha256.Size]byte{} }))
	for _, limiter := range contenders() {
		within(func(s *scope) {
			h := limiter.wrap(s, fullPlan(true), nothing)
			r.onceEach(h, accounts)
			show(limiter.name, r.repeat(func(c *caller) bool { id := c.pick(accounts); return c.call(h, id, id) }))
		})
	}
}

func scaleSuite(*scope) {
	if wanted("pauses") {
		comparePauses()
	}
	for _, store := range everyStore {
		started := false
		for _, sc := range scenarios {
			if !wanted(store.name + ": " + sc.name) {
				continue
			}
			if !started {
				table("Scale: "+store.name, "scenario", "size", "calls a second", "p99.9", "max", "10x: calls a second", "p99.9", "max")
				started = true
			}
			cells := []string{sc.name}
			for _, factor := range []int{1, 10} {
				within(func(s *scope) {
					r, n := newRig(store.open(s)), sc.size
					if n == 0 {
						n = r.many
					}
					if factor == 1 {
						cells = append(cells, whole(n))
					}
					t := sc.run(r, factor*n)
					cells = append(cells, t.rate(), t.quantile(0.999), t.quantile(1))
				})
			}
			row(cells...)
		}
	}
}

func newRig(store planlimit.Store) *rig {
	if _, inMemory := store.(*planlimit.MemoryStore); inMemory {
		return &rig{store: store, callers: 1, calls: 5_000_000, many: 100_000}
	}
	return &rig{store: store, callers: 64, calls: 100_000, many: 10_000}
}
