package remote

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/ledger"
)

func TestWhatEndsALocalRefusal(t *testing.T) {
	const wait = 300 * time.Millisecond
	for name, c := range map[string]struct {
		change func(*Store, *ledger.Request)
		asks   bool
	}{
		"nothing":             {func(*Store, *ledger.Request) {}, false},
		"part of the wait":    {func(*Store, *ledger.Request) { time.Sleep(wait - 1) }, false},
		"the whole wait":      {func(*Store, *ledger.Request) { time.Sleep(wait) }, true},
		"a changed limit":     {func(_ *Store, r *ledger.Request) { r.Charges[0].Max++ }, true},
		"another key":         {func(_ *Store, r *ledger.Request) { r.Key[0]++ }, true},
		"another limiter":     {func(_ *Store, r *ledger.Request) { r.Limiter = "other" }, true},
		"an adjustment to it": {func(s *Store, r *ledger.Request) { _ = s.Adjust(context.Background(), r) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				asked, freeAt := 0, time.Now().Add(wait)
				s := start(t, eachJob(0, func(job *Job) {
					asked++
					job.Outcome, job.Ops[0].Counts[0] = Applied, ledger.Count{Refused: true, Used: 1, Reset: time.Until(freeAt)}
				}))
				r := request("acme", 1)
				refuse := func() {
					admitted, err := s.Charge(t.Context(), r)
					require.NoError(t, err)
					require.False(t, admitted)
					require.Equal(t, time.Until(freeAt), r.Counts[0].Reset)
				}
				for range 100 {
					refuse()
				}
				require.Equal(t, floodAfter, asked)

				c.change(s, r)
				asked = 0
				refuse()
				assert.Equal(t, c.asks, asked > 0)
			})
		})
	}
}

func TestRefusalsAreBounded(t *testing.T) {
	var rs refusals
	now := moment{time.Now(), time.Now()}
	for i := range maxRefusals + 10 {
		rs.learn(request(strconv.Itoa(i), 1), now)
	}
	assert.LessOrEqual(t, len(rs.accounts), maxRefusals)

	for cost := range int64(100) {
		rs.learn(request("acme", cost), now)
	}
	assert.LessOrEqual(t, len(rs.accounts[accountID{"", "acme"}][ledger.Key{}]), maxPerKey)
}
