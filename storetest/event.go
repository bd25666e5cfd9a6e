package storetest

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

// A listener keeps what the observers of several limiters hear.
type listener struct {
	mu     sync.Mutex
	events []planlimit.EventKind
	last   planlimit.Decision
}

// listen is serve with an observer that tells l, and with refunds for errors.
func (f *fixture) listen(l *listener, limits ...planlimit.Limit) *service {
	return f.serveWith([]planlimit.Option{
		planlimit.WithClock(f.Now),
		planlimit.WithRefunds(func(status int) bool { return status >= http.StatusInternalServerError }),
		planlimit.WithObserver(planlimit.Observer{
			Decision: func(_ context.Context, d planlimit.Decision) {
				l.mu.Lock()
				defer l.mu.Unlock()
				l.last = d
			},
			Event: func(_ context.Context, e planlimit.Event) {
				l.mu.Lock()
				defer l.mu.Unlock()
				l.events = append(l.events, e.Kind)
			},
		}),
	}, limits...)
}

// heard returns the events since it was last called.
func (l *listener) heard() (events []planlimit.EventKind) {
	l.mu.Lock()
	defer l.mu.Unlock()
	events, l.events = l.events, nil
	return events
}

var quotaEvents = []planlimit.EventKind{planlimit.EventWarning, planlimit.EventUsedUp, planlimit.EventOverage}

var eventRules = []rule{
	{"each event comes once a period, across replicas and refunds", func(f *fixture) {
		var l listener
		a, b := f.listen(&l, planlimit.PerMonth(20).WithOverage()), f.listen(&l, planlimit.PerMonth(20).WithOverage())
		for range 3 {
			together(30, a, b)
			require.NoError(f, a.Reset(f.Context(), a.caller, "month"))
		}
		require.ElementsMatch(f, quotaEvents, l.heard())
		f.advance(31 * 24 * time.Hour)
		together(30, a, b)
		require.ElementsMatch(f, quotaEvents, l.heard())
	}},
	{"a request that is settled below a threshold, or refunded, leaves its event for later", func(f *fixture) {
		var l listener
		s := f.listen(&l, planlimit.PerMonth(1000).WithOverage())
		estimate := s.Route(planlimit.Cost(1100))
		s.request(estimate(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			d, _ := planlimit.FromContext(r.Context())
			require.NoError(f, d.Settle(r.Context(), 10))
		})))
		s.request(estimate(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })))
		require.Equal(f, figures{Used: 10}, s.figures("month"))
		require.Empty(f, l.heard())
		s.admits(12, planlimit.Cost(100))
		require.Equal(f, quotaEvents, l.heard())
	}},
	{"a free route beneath Handler leaves the overage event for later", func(f *fixture) {
		var l listener
		s := f.listen(&l, planlimit.PerMonth(10).WithOverage())
		s.admitted(planlimit.Cost(10))
		require.Equal(f, quotaEvents[:2], l.heard())
		require.Equal(f, http.StatusNotFound, s.request(s.Handler(s.Route(planlimit.Cost(0))(http.NotFoundHandler()))))
		require.Empty(f, l.heard())
		s.admitted()
		require.Equal(f, quotaEvents[2:], l.heard())
	}},
	{"observers see a cost that is settled after Decide", func(f *fixture) {
		var l listener
		s := f.listen(&l, planlimit.PerMonth(10).WithOverage())
		require.NoError(f, s.call().Settle(f.Context(), 500))
		require.Equal(f, figures{500, 490}, figures{l.last.Cost, l.last.Overage})
		require.Equal(f, quotaEvents, l.heard())
	}},
	{"a hold sends no event until it is usage", func(f *fixture) {
		var l listener
		s := f.listen(&l, planlimit.PerMonth(10).Of("usd").WithOverage())
		d := s.admitted(planlimit.Reserve("usd", 50))
		require.Empty(f, l.heard())
		require.NoError(f, d.SettleAll(f.Context(), planlimit.Amounts{"usd": 8}))
		require.Equal(f, quotaEvents[:1], l.heard())
	}},
	{"an event tells when grants fall to a fifth, and to nothing", func(f *fixture) {
		var l listener
		s := f.listen(&l, planlimit.PerMonth(0))
		s.caller.Grants = []planlimit.Grant{{ID: "a", Limit: "month", Amount: 60}, {ID: "b", Limit: "month", Amount: 40}}
		s.admitted(planlimit.Cost(79))
		require.Empty(f, l.heard())
		s.admitted()
		require.Equal(f, []planlimit.EventKind{planlimit.EventGrantsLow}, l.heard())
		f.advance(31 * 24 * time.Hour)
		require.Equal(f, 20, s.admits(22))
		require.Equal(f, []planlimit.EventKind{planlimit.EventGrantsUsedUp}, l.heard())
	}},
}
