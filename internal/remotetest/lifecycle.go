package remotetest

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/ledger"
)

// Month returns a request for an amount of a month that starts at the given time.
func Month(limiter, account string, start time.Time, amount int64) *ledger.Request {
	return &ledger.Request{
		Limiter: limiter, Account: account, Now: start.Unix(), Counts: make([]ledger.Count, 1),
		Charges: []ledger.Charge{{
			Name: "month", Amount: amount, Max: ledger.Unlimited,
			Start: start.Unix(), End: start.AddDate(0, 1, 0).Unix(), Keep: 400 * 24 * 60 * 60,
		}},
	}
}

func closeFinishes(t *testing.T, target Target) {
	direct := NewService(t, target.Store(t), planlimit.PerMonth(1))
	before := goleak.IgnoreCurrent()
	store, client, err := target.Open(t.Context(), target.source(), quiet)
	require.NoError(t, err)

	for i := range 50 {
		if err := store.Adjust(expired(t), Month(direct.Name, strconv.Itoa(i%5), anchor, 1)); err != nil {
			require.ErrorIs(t, err, ledger.ErrPending)
		}
	}
	require.NoError(t, store.Close())
	assert.NoError(t, store.Close(), "a second Close")
	closed := direct.On(store)
	assert.Equal(t, 50, closed.Used(""), "the adjustments are in, and the client is still open")
	assert.Equal(t, http.StatusServiceUnavailable, closed.Status("acme"))

	require.NoError(t, client.Close())
	goleak.VerifyNone(t, before)
}

func skewIsRefused(t *testing.T, target Target) {
	store := target.Store(t)
	s := NewService(t, store, planlimit.PerMonth(1))
	charge := func(start time.Time) error {
		_, err := store.Charge(t.Context(), Month(s.Name, "acme", start, 1))
		return err
	}
	now := time.Now()
	assert.ErrorIs(t, charge(now.Add(time.Hour)), ledger.ErrRejected, "a period that has yet to start")
	assert.ErrorIs(t, charge(now.AddDate(0, -2, 0)), ledger.ErrRejected, "a period that is long over")
	assert.ErrorContains(t, store.Adjust(t.Context(), Month(s.Name, "acme", now.Add(time.Hour), 1)), "clock")
	assert.Zero(t, s.Used("acme"))

	assert.NoError(t, charge(now.Add(time.Minute)), "a little skew is borne")
	assert.Equal(t, 1, s.Used("acme"))
}

// Restart crashes the target's server under load, starts it again, and checks that
// the stored count is exactly the 200s: what was in flight is served or given back.
func Restart(t *testing.T, target Target) {
	const restarts, clients = 3, 16
	store, _ := target.Proxied(t)
	s := NewService(t, store, planlimit.PerSecond(1e6), planlimit.PerMonth(1e9)).
		With(planlimit.WithStoreTimeout(250 * time.Millisecond))
	load := StartLoad(t, clients, func(client int) int { return s.Status(strconv.Itoa(client % 4)) })
	for range restarts {
		load.Await(http.StatusOK, 200)
		target.Server.Stop()
		load.Await(http.StatusServiceUnavailable, clients)
		target.Server.Start()
	}
	load.Await(http.StatusOK, 200)
	saw := load.Stop()
	require.NoError(t, store.Close())

	served, unavailable, stored := saw[http.StatusOK], saw[http.StatusServiceUnavailable], s.On(target.Store(t)).Used("")
	assert.Equal(t, Statuses{http.StatusOK: served, http.StatusServiceUnavailable: unavailable}, saw)
	assert.Equal(t, served, stored)
	t.Logf("%d restarts with %d clients: %d served, %d answered 503, %d stored", restarts, clients, served, unavailable, stored)
}
