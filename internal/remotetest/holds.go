package remotetest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/ledger"
)

// A stream takes one of five slots, and reserves 10 of a budget of 200.
const slots, reserved, budget = 5, 10, 200

var (
	streamLimits = []planlimit.Limit{planlimit.PerMonth(1e6), planlimit.Concurrent(slots), planlimit.PerMonth(budget).Of("usd")}
	reserve      = planlimit.Reserve("usd", reserved)
)

// A balance is where acme stands on streamLimits.
type balance struct{ running, held, billed int64 }

func (s Service) balance() (b balance, err error) {
	usage, err := s.Usage(s.t.Context(), Caller("acme"))
	for _, u := range usage {
		switch u.Limit {
		case "concurrent":
			b.running = u.Used
		case "usd-month":
			b.held, b.billed = u.Held, u.Used
		}
	}
	return b, err
}

// awaitBalance waits for less time than a hold takes to lapse, so only a release passes.
func (s Service) awaitBalance(want balance) {
	s.t.Helper()
	began := time.Now()
	testserver.Await(s.t, "the balance", func() error {
		got, err := s.balance()
		if err == nil && got != want {
			err = fmt.Errorf("it is %+v, not %+v", got, want)
		}
		return err
	})
	assert.Less(s.t, time.Since(began), 20*time.Second)
}

// A stream is a link on which acme has one request open throughout. Its holds
// share their entries with the next one's, so a release that came twice would show.
type stream struct {
	*link
	service, direct *Service
}

func streaming(check func(stream) (billed int64)) func(*link) {
	return func(l *link) {
		s := stream{link: l, service: NewService(l.T, l.store, streamLimits...).With(planlimit.WithRefunds(func(status int) bool { return status >= 500 }))}
		s.direct = s.service.On(l.target.Store(l.T))
		open := s.admit()
		billed := check(s)
		s.direct.awaitBalance(balance{1, reserved, billed})
		require.NoError(l, open.Cancel(l.Context()))
		require.NoError(l, l.store.Close())
		s.direct.awaitBalance(balance{billed: billed})
	}
}

func (s stream) admit() planlimit.Decision {
	d, err := s.service.Decide(s.Context(), Caller("acme"), reserve)
	require.NoError(s, err)
	require.True(s, d.Allowed)
	return d
}

func (s stream) route(handler http.HandlerFunc) http.Handler {
	return s.service.Route(reserve)(handler)
}

func post(ctx context.Context, h http.Handler) int {
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodPost, "/", nil)
	r.Header.Set("X-API-Key", "acme")
	h.ServeHTTP(w, r)
	return w.Code
}

var holdRules = []rule{
	{"holds are freed after a panic, and refunded", streaming(func(s stream) int64 {
		assert.Panics(s, func() { post(s.Context(), s.route(func(http.ResponseWriter, *http.Request) { panic("broken") })) })
		return 0
	})},
	{"holds are freed after a hang-up, and charged", streaming(func(s stream) int64 {
		ctx, hangUp := context.WithCancel(s.Context())
		defer hangUp()
		post(ctx, s.route(func(http.ResponseWriter, *http.Request) { hangUp() }))
		return reserved
	})},
	{"holds are freed when the context of Decide ends, and charged", streaming(func(s stream) int64 {
		ctx, cancel := context.WithCancel(s.Context())
		defer cancel()
		_, err := s.service.Decide(ctx, Caller("acme"), reserve)
		require.NoError(s, err)
		return reserved
	})},
	{"holds are freed after a handler's timeout, and refunded", streaming(func(s stream) int64 {
		returned := make(chan struct{})
		slow := s.route(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		outer := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer close(returned)
			slow.ServeHTTP(w, r)
		})
		assert.Equal(s, http.StatusServiceUnavailable, post(s.Context(), http.TimeoutHandler(outer, 300*time.Millisecond, "")))
		<-returned
		return 0
	})},
	{"holds that come after the store timeout are freed, unbilled", streaming(func(s stream) int64 {
		s.breakNextWrite(testserver.DropAndDown)
		_, err := s.service.With(planlimit.WithStoreTimeout(500*time.Millisecond)).Decide(s.Context(), Caller("acme"), reserve)
		require.Error(s, err)
		AwaitFault(s.T, s.proxy)
		s.direct.awaitBalance(balance{2, 2 * reserved, 0})
		s.proxy.Up()
		return 0
	})},
	{"holds whose reply was lost are taken once, and freed", streaming(func(s stream) int64 {
		s.breakNextWrite(testserver.DropReply)
		d := s.admit()
		require.True(s, s.proxy.Fired())
		s.direct.awaitBalance(balance{2, 2 * reserved, 0})
		require.NoError(s, d.Cancel(s.Context()))
		return 0
	})},
	{"a release whose reply was lost frees and bills once", releasedOnceDespite(testserver.DropReply)},
	{"a release that was lost frees and bills once", releasedOnceDespite(testserver.DropCommand)},
	{"a release outlasts an outage", streaming(func(s stream) int64 {
		d, err := s.service.With(planlimit.WithStoreTimeout(time.Second)).Decide(s.Context(), Caller("acme"), reserve)
		require.NoError(s, err)
		s.proxy.Down()
		require.NoError(s, d.SettleAll(s.Context(), planlimit.Amounts{"usd": 7}))
		s.proxy.Up()
		return 7
	})},
	{"a job whose settling lost its reply is settled once", streaming(func(s stream) int64 {
		job, err := s.direct.Decide(s.Context(), Caller("acme"), reserve, planlimit.HoldFor(time.Hour))
		require.NoError(s, err)
		here, err := s.service.Resume(s.Context(), job.Token())
		require.NoError(s, err)
		s.breakNextWrite(testserver.DropReply)
		require.NoError(s, here.Settle(s.Context(), 2))
		require.True(s, s.proxy.Fired())
		assert.ErrorContains(s, job.Settle(s.Context(), 2), "spent")
		return reserved
	})},
}

func releasedOnceDespite(fault testserver.Fault) func(*link) {
	return streaming(func(s stream) int64 {
		d := s.admit()
		s.breakNextWrite(fault)
		require.NoError(s, d.Settle(s.Context(), 2)) // a new cost, so that the month is written
		require.True(s, s.proxy.Fired())
		return reserved
	})
}

// longStreamKeepsItsHolds runs a limiter in fake time, on a store that is outside it.
func longStreamKeepsItsHolds(t *testing.T, target Target) {
	store, start := outside(t, target.Store(t)), time.Now()
	synctest.Test(t, func(t *testing.T) {
		var elapsed atomic.Int64
		s := NewService(t, store, streamLimits...).With(planlimit.WithClock(func() time.Time { return start.Add(time.Duration(elapsed.Load())) }))
		d, err := s.Decide(t.Context(), Caller("acme"), reserve)
		require.NoError(t, err)
		for range 60 {
			elapsed.Add(int64(5 * time.Second))
			time.Sleep(5 * time.Second)
			synctest.Wait()
			got, err := s.balance()
			require.NoError(t, err)
			require.Equal(t, balance{1, reserved, 0}, got, "after %v", time.Duration(elapsed.Load()))
		}
		require.NoError(t, d.SettleAll(t.Context(), planlimit.Amounts{"usd": 7}))
		s.awaitBalance(balance{billed: 7})
	})
}

// A bridge lets a synctest bubble use a store that waits on a real network.
type bridge struct {
	planlimit.Store
	ctx   context.Context
	calls chan func()
	done  chan struct{}
}

func outside(t *testing.T, store planlimit.Store) bridge {
	b := bridge{store, t.Context(), make(chan func()), make(chan struct{})}
	go func() {
		for call := range b.calls {
			call()
			b.done <- struct{}{}
		}
	}()
	t.Cleanup(func() { close(b.calls) })
	return b
}

func (b bridge) Charge(_ context.Context, r *ledger.Request) (admitted bool, err error) {
	b.calls <- func() { admitted, err = b.Store.Charge(b.ctx, r) }
	<-b.done
	return admitted, err
}

func (b bridge) Adjust(_ context.Context, r *ledger.Request) (err error) {
	b.calls <- func() { err = b.Store.Adjust(b.ctx, r) }
	<-b.done
	return err
}
