package remote

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/internal/memory"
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
				r.Charges[0].PerKey = true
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
	for i := range maxCounters + 10 {
		rs.learn(request(strconv.Itoa(i), 1), now)
	}
	assert.LessOrEqual(t, len(rs.accounts), maxCounters)
}

// counting returns a store on a memory server, and the number of ops that reach it.
func counting(t *testing.T) (*Store, *memory.Store, *int) {
	server, asked := memory.New(10), new(int)
	return start(t, eachJob(0, func(job *Job) {
		job.Outcome = Applied
		for _, op := range job.Ops {
			*asked++
			op.Admitted, op.Err = server.Charge(&op.Request, 0)
		}
	})), server, asked
}

func charging(charges ...ledger.Charge) *ledger.Request {
	return &ledger.Request{Account: "acme", Charges: charges, Counts: make([]ledger.Count, len(charges))}
}

func TestFloodOfVaryingCostsAndKeysStaysLocal(t *testing.T) {
	for name, limit := range map[string]ledger.Charge{
		"quota":  {Name: "month", Max: 100, End: 1 << 30},
		"window": {Kind: ledger.Window, Name: "hour", Max: 100, Window: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, _, asked := counting(t)
				random := rand.New(rand.NewPCG(1, 2))
				charge := func(cost int64) bool {
					limit.Amount = cost
					r := charging(ledger.Charge{Kind: ledger.Window, Name: "second", PerKey: true, Amount: 1, Max: 10, Window: time.Second}, limit)
					binary.BigEndian.PutUint64(r.Key[:], random.Uint64())
					admitted, err := s.Charge(t.Context(), r)
					require.NoError(t, err)
					require.Equal(t, !admitted, r.Counts[1].Refused)
					return admitted
				}
				require.True(t, charge(95))
				for range 5000 {
					require.False(t, charge(6+random.Int64N(1000)))
				}
				assert.Less(t, *asked, 2*guessAfter)
				assert.True(t, charge(5), "what fits is admitted in the midst of a flood")
			})
		})
	}
}

func TestRefusalByHoldsIsNeverRepeated(t *testing.T) {
	hold := ledger.Charge{Kind: ledger.Hold, Name: "month", Amount: 10, Max: 10, Window: time.Minute}
	for name, charges := range map[string][]ledger.Charge{
		"concurrency": {hold},
		"reservation": {{Name: "month", Max: 10, End: 1 << 30}, hold},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, server, _ := counting(t)
				for i := range 100 {
					admitted, err := s.Charge(t.Context(), charging(charges...))
					require.NoError(t, err)
					require.Equal(t, i == 0, admitted)
				}
				server.Adjust(charging(hold.Undo(&ledger.Count{}))) // as another replica would
				admitted, err := s.Charge(t.Context(), charging(charges...))
				assert.True(t, admitted, err)
			})
		})
	}
}
