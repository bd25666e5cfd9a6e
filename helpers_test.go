package planlimit_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/ledger"
)

// noon is when every test starts: twelve hours before the day ends.
var (
	noon     = utc("2028-01-10 12:00:00")
	dayEnd   = utc("2028-01-11 00:00:00")
	monthEnd = utc("2028-02-01 00:00:00")
)

func utc(text string) time.Time { return timeIn(time.UTC, text) }

func timeIn(zone *time.Location, text string) time.Time {
	t, err := time.ParseInLocation(time.DateTime, text, zone)
	if err != nil {
		panic(err)
	}
	return t
}

func unixText(t time.Time) string { return strconv.FormatInt(t.Unix(), 10) }

// A manualClock moves only when it is told to.
type manualClock struct{ nanos atomic.Int64 }

func clockAt(t time.Time) *manualClock {
	c := new(manualClock)
	c.set(t)
	return c
}

func (c *manualClock) now() time.Time          { return time.Unix(0, c.nanos.Load()).UTC() }
func (c *manualClock) set(t time.Time)         { c.nanos.Store(t.UnixNano()) }
func (c *manualClock) advance(d time.Duration) { c.nanos.Add(int64(d)) }

type (
	limits  = []planlimit.Limit
	options = []planlimit.Option
	fields  = map[string]string
	route   = []planlimit.RouteOption
	amounts = planlimit.Amounts
	tally   = map[int]int // responses by status
)

// onePlan returns a table whose only plan is "pro".
func onePlan(l ...planlimit.Limit) planlimit.Plans { return planlimit.Plans{"pro": {Limits: l}} }

var acme = planlimit.Caller{Account: "acme", Plan: "pro"}

func always(caller planlimit.Caller) planlimit.Identify {
	return func(*http.Request) (planlimit.Caller, error) { return caller, nil }
}

func answer(status int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
}

var answerOK = answer(http.StatusOK)

// A rig is a limiter on a manual clock, in front of a handler that answers 200.
// Tests change its fields between requests.
type rig struct {
	*planlimit.Limiter
	t        *testing.T
	clock    *manualClock
	caller   planlimit.Caller
	identify planlimit.Identify // gives caller, unless replaced
	handler  http.Handler
	logs     bytes.Buffer
}

func newRig(t *testing.T, plans planlimit.Plans, opts ...planlimit.Option) *rig {
	t.Helper()
	return newRigOn(t, planlimit.NewMemoryStore(), plans, opts...)
}

func newRigOn(t *testing.T, store planlimit.Store, plans planlimit.Plans, opts ...planlimit.Option) *rig {
	t.Helper()
	g := &rig{t: t, clock: clockAt(noon), caller: acme}
	g.identify = func(*http.Request) (planlimit.Caller, error) { return g.caller, nil }
	defaults := options{planlimit.WithClock(g.clock.now), planlimit.WithLogger(slog.New(slog.NewTextHandler(&g.logs, nil)))}
	var err error
	g.Limiter, err = planlimit.New(store, plans,
		func(r *http.Request) (planlimit.Caller, error) { return g.identify(r) }, append(defaults, opts...)...)
	require.NoError(t, err)
	g.handler = g.Handler(answerOK)
	return g
}

// requestWith returns a GET with headers given as name, value, name, value.
func requestWith(headers ...string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Add(pair[0], pair[1])
	}
	return r
}

func (g *rig) send(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	g.handler.ServeHTTP(w, r)
	return w
}

func (g *rig) get() *httptest.ResponseRecorder { return g.send(requestWith()) }

func (g *rig) post(body string) *httptest.ResponseRecorder {
	return g.send(httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)))
}

// burst makes n requests at one instant.
func (g *rig) burst(n int) tally {
	statuses, r := tally{}, requestWith()
	for range n {
		statuses[g.send(r).Code]++
	}
	return statuses
}

// spend makes one admitted call of the given cost.
func (g *rig) spend(cost int64) planlimit.Decision {
	g.t.Helper()
	return g.admit(planlimit.Cost(cost))
}

// admit makes one call that must be admitted.
func (g *rig) admit(opts ...planlimit.RouteOption) planlimit.Decision {
	g.t.Helper()
	d, err := g.Decide(g.t.Context(), g.caller, opts...)
	require.NoError(g.t, err)
	require.True(g.t, d.Allowed, "refused with %s", d.Code)
	return d
}

// begin sends a request through wrap to a handler that waits. It returns once that
// has started or the request is refused. end has the handler run last, and returns the
// response.
func begin(wrap func(http.Handler) http.Handler, r *http.Request) (end func(last http.Handler) *httptest.ResponseRecorder) {
	w, started, done, next := httptest.NewRecorder(), make(chan struct{}), make(chan struct{}), make(chan http.Handler, 1)
	h := wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		close(started)
		(<-next).ServeHTTP(w, r)
	}))
	go func() {
		defer close(done)
		h.ServeHTTP(w, r)
	}()
	select {
	case <-started:
	case <-done:
	}
	return func(last http.Handler) *httptest.ResponseRecorder {
		next <- last
		<-done
		return w
	}
}

// settlingAll returns a handler that settles its meters.
func settlingAll(t *testing.T, used amounts) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) {
		d, _ := planlimit.FromContext(r.Context())
		assert.NoError(t, d.SettleAll(r.Context(), used))
	}
}

// returns fails the test if f hangs.
func returns(t *testing.T, f func()) {
	t.Helper()
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	select {
	case <-done:
	case <-time.After(10 * time.Second):
		t.Fatal("it is deadlocked")
	}
}

func (g *rig) usage(limit string) planlimit.Usage {
	g.t.Helper()
	all, err := g.Usage(g.t.Context(), g.caller)
	require.NoError(g.t, err)
	i := slices.IndexFunc(all, func(u planlimit.Usage) bool { return u.Limit == limit })
	require.GreaterOrEqual(g.t, i, 0, "the plan has no limit %q", limit)
	return all[i]
}

func (g *rig) assertUsed(limit string, used, overage int64) {
	g.t.Helper()
	u := g.usage(limit)
	assert.Equal(g.t, used, u.Used, "used of %s", limit)
	assert.Equal(g.t, overage, u.Overage, "overage of %s", limit)
}

// statements returns what q selects, by end, account and limit.
func (g *rig) statements(q planlimit.StatementQuery) (all []planlimit.Statement) {
	g.t.Helper()
	for s, err := range g.Statements(g.t.Context(), q) {
		require.NoError(g.t, err)
		all = append(all, s)
	}
	slices.SortFunc(all, func(a, b planlimit.Statement) int {
		return cmp.Or(a.End.Compare(b.End), cmp.Compare(a.Account, b.Account), cmp.Compare(a.Limit, b.Limit))
	})
	return all
}

// usedByPeriod returns what each kept period of a quota has used, oldest first.
func (g *rig) usedByPeriod(limit string) (used []int64) {
	g.t.Helper()
	for _, s := range g.statements(planlimit.StatementQuery{Limit: limit}) {
		used = append(used, s.Used)
	}
	return used
}

// limitFields returns the X-RateLimit headers without their prefix, and Retry-After.
func limitFields(w *httptest.ResponseRecorder) fields {
	found := fields{}
	for name, values := range w.Header() {
		if short, ok := strings.CutPrefix(name, "X-Ratelimit-"); ok || name == "Retry-After" {
			found[short] = strings.Join(values, ", ")
		}
	}
	return found
}

// assertRefusal checks a refusal in the default format, and returns its message.
func assertRefusal(t *testing.T, w *httptest.ResponseRecorder, status int, code planlimit.Code) string {
	t.Helper()
	require.Equal(t, status, w.Code, w.Body.String())
	var body struct {
		Status, Message string
		Code            planlimit.Code
		HTTPStatus      int         `json:"http_status"`
		RetryAfter      json.Number `json:"retry_after"`
		RequestID       string      `json:"request_id"`
	}
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &body))
	assert.Equal(t, "error", body.Status)
	assert.Equal(t, code, body.Code)
	assert.Equal(t, status, body.HTTPStatus)
	assert.Equal(t, w.Header().Get("Retry-After"), body.RetryAfter.String())
	assert.Equal(t, w.Header().Get("X-Request-Id"), body.RequestID)
	assert.Equal(t, "application/json", w.Header().Get("Content-Type"))
	assert.Equal(t, "no-store", w.Header().Get("Cache-Control"))
	return body.Message
}

var errOutage = errors.New("the store is on fire")

// A hookedStore stands in for a remote store. A hook that returns an error fails
// the call before anything is counted.
type hookedStore struct {
	planlimit.Store
	onCharge, onAdjust func(context.Context, *ledger.Request) error
}

func newHookedStore() *hookedStore { return &hookedStore{Store: planlimit.NewMemoryStore()} }

func failWith(err error) func(context.Context, *ledger.Request) error {
	return func(context.Context, *ledger.Request) error { return err }
}

func (s *hookedStore) Charge(ctx context.Context, r *ledger.Request) (bool, error) {
	if err := runHook(ctx, r, s.onCharge); err != nil {
		return false, err
	}
	return s.Store.Charge(ctx, r)
}

func (s *hookedStore) Adjust(ctx context.Context, r *ledger.Request) error {
	if err := runHook(ctx, r, s.onAdjust); err != nil {
		return err
	}
	return s.Store.Adjust(ctx, r)
}

func runHook(ctx context.Context, r *ledger.Request, hook func(context.Context, *ledger.Request) error) error {
	if hook != nil {
		if err := hook(ctx, r); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// A journal keeps what an observer is told.
type journal struct {
	mu        sync.Mutex
	decisions []planlimit.Decision
	events    []planlimit.Event
}

func (j *journal) option() planlimit.Option {
	return planlimit.WithObserver(planlimit.Observer{
		Decision: func(_ context.Context, d planlimit.Decision) {
			j.mu.Lock()
			defer j.mu.Unlock()
			j.decisions = append(j.decisions, d)
		},
		Event: func(_ context.Context, e planlimit.Event) {
			j.mu.Lock()
			defer j.mu.Unlock()
			j.events = append(j.events, e)
		},
	})
}

// heard returns the kinds of the events since it was last called.
func (j *journal) heard() (kinds []planlimit.EventKind) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, e := range j.events {
		kinds = append(kinds, e.Kind)
	}
	j.events = nil
	return kinds
}

func serverErrors(status int) bool { return status >= http.StatusInternalServerError }

// inParallel calls f(0) to f(n-1), each on a goroutine of its own.
func inParallel(n int, f func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { f(i) })
	}
	wg.Wait()
}
