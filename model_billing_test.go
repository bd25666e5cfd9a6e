package planlimit_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

// A simulation sends seeded random requests, which overlap in time, to a limiter and to
// the books.
type simulation struct {
	*rig
	*rand.Rand
	books   books
	journal journal
	plans   map[string][]*rule
	callers []planlimit.Caller
	open    []*flight
	story   []string       // what has happened, for a failure's message
	seen    map[string]int // kinds of step, over all seeds

	// steady simulations keep their plans, and settle only in handlers. There the
	// events follow from the books too.
	steady bool
	events map[string]bool
}

// A flight is a request that has been admitted, and can still be changed.
type flight struct {
	id     string
	caller planlimit.Caller
	wish   *wish
	lines  []*line
	next   func() // takes it a step further, and may put it back among the open ones
}

func pick[T any](s *simulation, choices ...T) T { return choices[s.IntN(len(choices))] }

func (s *simulation) note(kind string, details ...any) {
	s.seen[kind]++
	s.story = append(s.story, fmt.Sprintln(s.clock.now().Format(time.DateTime), kind, details))
}

func (s *simulation) randomPlan() []*rule {
	quota := func(r rule, size int64) *rule {
		r.max, r.maxOverage = pick(s, 0, size/3, size, size), pick(s, 0, size/4, planlimit.Unlimited, planlimit.Unlimited)
		return &r
	}
	optional := []*rule{
		{name: "calls", per: "minute", max: 8, countsCalls: true, perKey: true},
		{name: "tokens", per: "minute", max: pick[int64](s, 25, 60), meter: "tokens"},
		{name: "slots", per: "concurrent", max: pick[int64](s, 2, 5), countsCalls: true},
		{name: "all-slots", per: "concurrent", max: 3, countsCalls: true, shared: true, group: "large"},
		{name: "all-tokens", per: "minute", max: 40, meter: "tokens", shared: true, labelled: true},
		{name: "day", per: "day", max: 50, maxOverage: pick(s, 0, planlimit.Unlimited), perKey: true},
		quota(rule{name: "projects", per: "month", meter: "usd", labelled: true, group: "large"}, 30),
	}
	return append(slices.DeleteFunc(optional, func(*rule) bool { return s.IntN(3) == 0 }),
		quota(rule{name: "month", per: "month"}, 60), quota(rule{name: "usd", per: "month", meter: "usd"}, 90))
}

func newSimulation(t *testing.T, seed uint64, seen map[string]int) *simulation {
	s := &simulation{Rand: rand.New(rand.NewPCG(seed, 2)), plans: map[string][]*rule{}, seen: seen, steady: seed%3 == 0, events: map[string]bool{}}
	plans := planlimit.Plans{"unused": {Limits: limits{planlimit.PerHour(1).Of("tokens").On("large"), planlimit.PerMonth(1).Of("usd").Per("project").On("large").Named("projects")}}}
	for _, name := range []string{"a", "b", "c"} {
		var all limits
		for s.plans[name] = s.randomPlan(); len(all) < len(s.plans[name]); {
			all = append(all, s.plans[name][len(all)].limit())
		}
		plans[name] = planlimit.Plan{Limits: all}
	}
	opts := options{planlimit.WithRefunds(serverErrors)}
	if s.steady || s.IntN(2) == 0 { // without observers, requests take a path of their own
		opts = append(opts, s.journal.option())
	}
	s.rig = newRig(t, plans, opts...)
	s.clock.set(monthEnd.Add(-time.Duration(s.IntN(100_000)) * time.Second))
	s.books = books{s.clock.now, map[counterID]*counter{}, map[[2]string]int64{}}
	s.callers = []planlimit.Caller{{Account: "acme", Plan: "a"}, {Account: "zenith", Plan: "b", Labels: fields{"project": "x"}}}
	return s
}

func (s *simulation) step() {
	caller := &s.callers[s.IntN(3)/2]
	switch n := s.IntN(100); {
	case n < 45 && len(s.open) < 8:
		s.caller = *caller
		s.caller.Key = pick(s, "k", "l")
		s.start()
	case n < 80 && len(s.open) > 0:
		i := s.IntN(len(s.open))
		f := s.open[i]
		s.open = slices.Delete(s.open, i, i+1)
		f.next()
	case n < 94:
		s.clock.advance(time.Second * time.Duration(pick(s, 1, 1, 1, 5, 5, 20, 20, 61, 61, 61, 1800, 3600, 86_400, 9*86_400)))
	case !s.steady:
		s.changeCaller(caller)
	}
}

func (s *simulation) changeCaller(c *planlimit.Caller) {
	now := s.clock.now()
	switch s.IntN(4) {
	case 0:
		c.Plan = pick(s, "a", "b", "c")
	case 1:
		if anchor := now.Add(pick(s, 0, 0, -time.Minute, time.Hour, -100*24*time.Hour)); anchor.Day() <= 28 {
			c.BillingAnchor = anchor
		}
	default:
		c.Grants = append(slices.Clip(c.Grants), planlimit.Grant{
			ID: strconv.Itoa(len(c.Grants)), Limit: pick(s, "month", "usd", "projects"), Amount: s.Int64N(25),
			From: now.Add(pick(s, 0, 0, time.Minute)), Until: pick(s, time.Time{}, now.Add(time.Hour), now.AddDate(0, 0, 12)),
		})
	}
	s.note("the caller changes", c.Account, c.Plan, c.BillingAnchor, c.Grants[max(0, len(c.Grants)-1):])
}

func (s *simulation) randomWish(job bool) (*wish, route) {
	w := &wish{amounts: amounts{"": pick[int64](s, 1, 1, 1, 0, 3, 9)}, reserved: map[string]bool{}, group: pick(s, "", "large"), label: pick(s, "", "x", "y")}
	opts := route{planlimit.Cost(w.amounts[""])}
	for _, meter := range []string{"tokens", "usd"} {
		switch n := s.Int64N(14); s.IntN(3) {
		case 0:
			w.amounts[meter], opts = n, append(opts, planlimit.Use(meter, n))
		case 1:
			w.amounts[meter], w.reserved[meter], opts = n, true, append(opts, planlimit.Reserve(meter, n))
		}
	}
	if w.group != "" {
		opts = append(opts, planlimit.Group(w.group))
	}
	if w.label != "" {
		opts = append(opts, planlimit.Label("project", w.label))
	}
	if job {
		w.holdFor = pick(s, 30*time.Second, 2*time.Hour, 20*24*time.Hour)
		opts = append(opts, planlimit.HoldFor(w.holdFor))
	}
	return w, opts
}

// decide has the books decide w, and checks the limiter's code against them.
func (s *simulation) decide(f *flight, w *wish, code planlimit.Code) (admitted bool) {
	f.wish, f.lines = w, s.books.lines(s.plans[f.caller.Plan], &f.caller, w)
	var codes []planlimit.Code
	for _, shared := range []bool{false, true} {
		for _, l := range f.lines {
			if c := s.books.refusal(l, &f.caller, w); c != "" && l.shared == shared {
				codes = append(codes, c)
			}
		}
		if len(codes) > 0 {
			break
		}
		for _, l := range f.lines { // even if a shared limit then refuses, the request has opened its periods
			if n, held := l.wants(w); l.isQuota() && n > 0 && !held {
				l.period = l.counter.store(l.period, l.anchor, s.clock.now())
			}
		}
	}
	s.note("decided "+string(code), f.id, f.caller.Account, f.caller.Key, f.caller.Plan, *w)
	if len(codes) > 0 {
		require.Contains(s.t, codes, code)
		return false
	}
	require.Empty(s.t, code)
	for _, l := range f.lines {
		s.books.charge(l, w)
	}
	return true
}

// change has the books count f as using what is given, on the lines that reach picks.
func (s *simulation) change(f *flight, kind string, used amounts, reach func(*line) bool) bool {
	ok := s.books.change(f.lines, &f.caller, f.wish.holdFor > 0, func(l *line) int64 {
		if !reach(l) {
			return l.amount
		}
		return used[l.meter]
	})
	if !ok {
		kind = "too late"
	}
	s.note(kind, f.id, used)
	return ok
}

func countsAmounts(l *line) bool { return !l.countsCalls }

// settle settles or cancels d, which is f's decision.
func (s *simulation) settle(f *flight, d planlimit.Decision) {
	used, err := maps.Clone(f.wish.amounts), error(nil)
	switch n := pick[int64](s, 0, 1, 4, 12, 45); s.IntN(4) {
	case 0:
		used, err = nil, d.Cancel(s.t.Context())
	case 1:
		used[""], err = n, d.Settle(s.t.Context(), n)
	default:
		given := pick(s, amounts{"usd": n}, amounts{"usd": n, "tokens": s.Int64N(20)})
		if _, named := used["usd"]; !named && slices.ContainsFunc(s.callers, func(c planlimit.Caller) bool { return !c.BillingAnchor.IsZero() }) {
			delete(given, "usd") // no month has admitted it, and either of two may take it
		}
		maps.Copy(used, given)
		err = d.SettleAll(s.t.Context(), given)
	}
	assert.Equal(s.t, s.change(f, "settled", used, countsAmounts), err == nil, "the error is %v", err)
}

// returned is the end of a request that is not refunded.
func (s *simulation) returned(f *flight) {
	if slices.ContainsFunc(f.lines, func(l *line) bool { return l.hold != nil }) {
		s.change(f, "charged what it reserved", f.wish.amounts, countsAmounts)
	}
}

func (s *simulation) later(f *flight, next func()) { f.next, s.open = next, append(s.open, f) }

func (s *simulation) start() {
	f, way := &flight{id: fmt.Sprint("request ", len(s.story)), caller: s.caller}, s.IntN(5)
	switch {
	case s.steady || way < 3:
		s.request(f, way%3)
	case way == 3:
		s.call(f)
	default:
		s.job(f)
	}
}

func (s *simulation) call(f *flight) {
	w, opts := s.randomWish(false)
	ctx, cancel := context.WithCancel(s.t.Context())
	s.t.Cleanup(cancel)
	d, err := s.Decide(ctx, f.caller, opts...)
	if require.NoError(s.t, err); !s.decide(f, w, d.Code) {
		return
	}
	s.later(f, func() {
		if s.IntN(3) > 0 {
			s.settle(f, d)
			return
		}
		cancel()
		synctest.Wait()
		s.returned(f)
		s.later(f, func() { s.settle(f, d) })
	})
}

func (s *simulation) job(f *flight) {
	w, opts := s.randomWish(true)
	d, err := s.Decide(s.t.Context(), f.caller, opts...)
	if require.NoError(s.t, err); !s.decide(f, w, d.Code) {
		return
	}
	token, goodUntil := d.Token(), s.clock.now().Add(w.holdFor+24*time.Hour)
	s.later(f, func() {
		resumed, err := s.Resume(s.t.Context(), token)
		if require.Equal(s.t, s.clock.now().Before(goodUntil), err == nil, "the error is %v", err); err == nil {
			s.note("resumed")
			s.settle(f, pick(s, resumed, resumed, d))
			require.Error(s.t, resumed.Cancel(s.t.Context()))
		}
	})
}

// request sends an HTTP request through Handler (0), a route (1) or both (2).
func (s *simulation) request(f *flight, way int) {
	w, opts := s.randomWish(false)
	plain, route := &wish{amounts: amounts{"": 1}}, s.Route(opts...)
	if s.IntN(2) == 0 {
		route = s.Route(planlimit.PerRequest(func(*http.Request) ([]planlimit.RouteOption, error) { return opts, nil }))
	}

	// The request stops at each pause until it is given what to do there.
	steps, response := make(chan http.Handler), httptest.NewRecorder()
	pause := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (<-steps).ServeHTTP(w, r) })
	proceed := func(h http.Handler) (code planlimit.Code) {
		steps <- h
		synctest.Wait()
		var body struct{ Code planlimit.Code }
		_ = json.Unmarshal(response.Body.Bytes(), &body) // an admission has none
		return body.Code
	}
	go pause(response, requestWith())
	s.t.Cleanup(func() {
		select {
		case steps <- answerOK:
		default:
		}
	})

	finish := func() {
		status := pick(s, 200, 200, 502)
		proceed(answer(status))
		if status == 200 {
			s.returned(f)
		} else {
			s.change(f, "refunded", nil, func(l *line) bool { return l.isQuota() })
		}
	}
	handle := func() {
		if s.IntN(2) == 0 {
			finish()
			return
		}
		proceed(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			d, _ := planlimit.FromContext(r.Context())
			s.settle(f, d)
			pause(w, r)
		}))
		s.later(f, finish)
	}
	enterRoute := func() {
		code := proceed(route(pause))
		switch {
		case way == 2 && len(opts) == 1 && w.amounts[""] == 1: // it asks for nothing more
			s.later(f, handle)
		case way == 2 && !s.change(f, "given back for its route", nil, func(*line) bool { return true }):
			require.Equal(s.t, planlimit.CodeUnavailable, code)
		case s.decide(f, w, code):
			s.later(f, handle)
		}
	}
	if way == 1 {
		enterRoute()
	} else if s.decide(f, plain, proceed(s.Handler(pause))) {
		s.later(f, map[int]func(){0: handle, 2: enterRoute}[way])
	}
}

// compareStatements checks every period that has any usage.
func (s *simulation) compareStatements() {
	const form = "%s %s %x %q %s/%s: used %d, overage %d, granted %d"
	var want, got []string
	for id, c := range s.books.counters {
		for _, p := range c.periods {
			if p.used() > 0 {
				want = append(want, fmt.Sprintf(form, id.account, id.name, planlimit.Caller{Key: id.key}.KeyDigest(), id.label,
					p.start.Format(time.DateTime), p.end.Format(time.DateTime), p.used(), p.overage, p.granted))
			}
		}
	}
	for _, p := range s.statements(planlimit.StatementQuery{}) {
		if p.Used > 0 {
			got = append(got, fmt.Sprintf(form, p.Account, p.Limit, p.KeyDigest, p.Label,
				p.Start.Format(time.DateTime), p.End.Format(time.DateTime), p.Used, p.Overage, p.Granted))
		}
	}
	slices.Sort(want)
	slices.Sort(got)
	require.Equal(s.t, want, got)
}

// compareUsage checks the rest: rolling limits, holds and grants.
func (s *simulation) compareUsage() {
	s.caller = pick(s, s.callers...)
	s.caller.Key, s.caller.Labels = pick(s, "k", "l"), fields{"project": pick(s, "", "x", "y")}
	all, err := s.Usage(s.t.Context(), s.caller)
	require.NoError(s.t, err)
	want, got := map[string][3]int64{}, map[string][3]int64{}
	for _, u := range all {
		got[u.Limit] = [3]int64{u.Used, u.Held, u.GrantsLeft}
	}
	for _, l := range s.books.lines(s.plans[s.caller.Plan], &s.caller, &wish{group: "large"}) {
		used, held := live(l.counter.entries, s.clock.now()), live(l.counter.holds, s.clock.now())
		if l.isQuota() {
			used = l.period.used()
		} else if l.per == "concurrent" {
			used, held = held, 0
		}
		if !l.shared {
			want[l.name] = [3]int64{used, held, s.books.credit(l)}
		}
	}
	require.Equal(s.t, want, got, "used, held and granted of %+v", s.caller)
}

// compareEvents checks that just those thresholds have been told of, and once, which the
// requests that have ended reach by themselves.
func (s *simulation) compareEvents() {
	const form = "%s %s %x %q %s %s"
	for _, e := range s.journal.events {
		key := e.Caller.KeyDigest()
		if !e.Usage.PerKey {
			key = [16]byte{}
		}
		name := fmt.Sprintf(form, e.Caller.Account, e.Usage.Limit, key, e.Usage.Label, e.Usage.Start, e.Kind)
		require.False(s.t, s.events[name], "%s comes twice", name)
		s.events[name] = true
		s.note("event", name)
	}
	s.journal.events = nil

	billed := map[*period]int64{}
	for _, f := range s.open {
		for _, l := range f.lines {
			for _, u := range l.units {
				billed[u.period]--
			}
		}
	}
	for id, c := range s.books.counters {
		for _, p := range c.periods {
			rules := s.plans[map[string]string{"acme": "a", "zenith": "b"}[id.account]]
			r := rules[slices.IndexFunc(rules, func(r *rule) bool { return r.name == id.name })]
			n := billed[p] + p.used()
			for kind, across := range map[planlimit.EventKind]bool{
				planlimit.EventWarning: r.max > 0 && n*5 >= r.max*4,
				planlimit.EventUsedUp:  r.max > 0 && n >= r.max,
				planlimit.EventOverage: r.maxOverage > 0 && n > r.max,
			} {
				name := fmt.Sprintf(form, id.account, id.name, planlimit.Caller{Key: id.key}.KeyDigest(), id.label, p.start, kind)
				if !p.isFinal(s.clock.now()) && (!across || len(s.open) == 0) { // an event may wait for open requests
					require.Equal(s.t, across, s.events[name], name)
				}
			}
		}
	}
}

// PLANLIMIT_SEEDS=500 gives a longer run.
func TestBillsMatchABruteForceModel(t *testing.T) {
	seeds, seen := uint64(36), map[string]int{}
	if n, err := strconv.ParseUint(os.Getenv("PLANLIMIT_SEEDS"), 10, 64); err == nil {
		seeds = n
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSimulation(t, seed, seen)
				defer func() {
					if t.Failed() {
						t.Log("the steps:\n", strings.Join(s.story, ""))
					}
				}()
				for step := 0; (step < 300 || len(s.open) > 0) && !t.Failed(); step++ {
					if step < 300 {
						s.step()
					} else {
						f := s.open[0]
						s.open = s.open[1:]
						f.next()
					}
					s.compareStatements()
					if s.compareUsage(); s.steady {
						s.compareEvents()
					}
				}
			})
		})
	}
	for _, kind := range []string{
		"decided ", "decided RATE_LIMIT_EXCEEDED", "decided CONCURRENCY_LIMIT_EXCEEDED", "decided QUOTA_EXCEEDED", "decided DAILY_LIMIT_EXCEEDED",
		"settled", "refunded", "resumed", "charged what it reserved", "given back for its route", "too late", "the caller changes", "event",
	} {
		assert.GreaterOrEqual(t, seen[kind], 5, "the run must exercise %q", kind)
	}
}
