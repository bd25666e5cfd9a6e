package remotetest

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

// A process's callers have a grant on top of the budget, and each stream uses 7.
const grant, streamed = 100, 7

// streamHandler answers at once, and settles when the client hangs up.
func streamHandler(store planlimit.Store, name string) (http.Handler, error) {
	identify := func(*http.Request) (planlimit.Caller, error) {
		caller := Caller("acme")
		caller.Grants = []planlimit.Grant{{ID: "credit", Limit: "usd-month", Amount: grant}}
		return caller, nil
	}
	limiter, err := planlimit.New(store, planlimit.Plans{"plan": {Limits: streamLimits}}, identify,
		planlimit.WithName(name), planlimit.WithStoreTimeout(30*time.Second))
	if err != nil {
		return nil, err
	}
	return limiter.Route(reserve)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		d, _ := planlimit.FromContext(r.Context())
		_ = d.SettleAll(r.Context(), planlimit.Amounts{"usd": streamed}) // a failure shows in the balance
	})), nil
}

// stream starts a stream that lasts until ctx ends.
func (p *process) stream(ctx context.Context) (status int) {
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, p.url+"/stream", nil)
	response, err := p.client.Do(r)
	if err != nil {
		return noAnswer
	}
	context.AfterFunc(ctx, func() { _ = response.Body.Close() })
	return response.StatusCode
}

func processesShareHoldsAndGrants(t *testing.T, target Target) {
	s := NewService(t, target.Store(t), streamLimits...)
	var processes [3]*process
	for i := range processes {
		processes[i] = startProcess(t, target, s.Name)
	}
	var open atomic.Int64
	load := StartLoad(t, 12, func(client int) int {
		ctx, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		status := processes[client%3].stream(ctx)
		if status == http.StatusOK {
			assert.LessOrEqual(t, open.Add(1), int64(slots))
			time.Sleep(20 * time.Millisecond)
			open.Add(-1)
		}
		return status
	})
	load.Await(http.StatusForbidden, 30)
	saw := load.Stop()

	const served = (budget+grant-reserved)/streamed + 1 // after which the reservation no longer fits
	assert.Equal(t, Statuses{http.StatusOK: served, http.StatusTooManyRequests: saw[http.StatusTooManyRequests], http.StatusForbidden: saw[http.StatusForbidden]}, saw)
	s.awaitBalance(balance{billed: served * streamed})
	for statement, err := range s.Statements(t.Context(), planlimit.StatementQuery{Limit: "usd-month"}) {
		require.NoError(t, err)
		assert.EqualValues(t, served*streamed-budget, statement.Granted)
	}
}

func killedProcessFreesItsHolds(t *testing.T, target Target) {
	s := NewService(t, target.Store(t), streamLimits...)
	p := startProcess(t, target, s.Name)
	for range slots {
		require.Equal(t, http.StatusOK, p.stream(t.Context()))
	}
	require.Equal(t, http.StatusTooManyRequests, p.stream(t.Context()))
	p.kill()
	s.awaitBalance(balance{slots, slots * reserved, 0})

	later := s.With(planlimit.WithClock(func() time.Time { return time.Now().Add(30 * time.Second) }))
	got, err := later.balance()
	require.NoError(t, err)
	assert.Zero(t, got, "nothing is held, and nothing is billed")
	assert.Equal(t, http.StatusOK, later.Status("acme"))
}
