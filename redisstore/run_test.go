package redisstore

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/internal/memory"
	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/ledger"
)

type setClock struct{ now time.Time }

func (c *setClock) Now() time.Time { return c.now }

// Only a job that is put together by hand is sure to be folded.
func TestFoldedCallsMatchTheGoRuleAtEachLengthOfLog(t *testing.T) {
	b := &backend{client: testserver.RedisClient(t, testserver.Redis(t).Addr)}
	reference, clock := memory.New(100), &setClock{time.Unix(1_800_000_000, 0)}
	for length := int64(30); length < 52; length++ {
		account := "log of " + strconv.FormatInt(length, 10)
		send := func(amount int64, calls int) {
			request := func() ledger.Request {
				return ledger.Request{
					Account: account, Now: clock.now.Unix(), Clock: clock, Counts: make([]ledger.Count, 1),
					Charges: []ledger.Charge{{Name: "hour", Amount: amount, Max: length + 19, Window: time.Hour}},
				}
			}
			job := &remote.Job{Account: account}
			for range calls {
				job.Ops = append(job.Ops, &remote.Op{Request: request(), Adjust: amount < 0})
			}
			b.Run(t.Context(), []*remote.Job{job}, func([]*remote.Job) {})
			require.NoError(t, job.Err)
			for _, op := range job.Ops {
				require.NoError(t, op.Err)
				want := request()
				if amount < 0 {
					reference.Adjust(&want)
				} else {
					_, err := reference.Charge(&want, 0)
					require.NoError(t, err)
				}
				want.Counts[0].Expiry = op.Counts[0].Expiry
				require.Equal(t, want.Counts, op.Counts, "a log of %d", length)
			}
		}
		for range length {
			clock.now = clock.now.Add(time.Second)
			send(1, 1)
		}
		send(-1, 1)
		send(20, 2) // the first merges into the newest entry, and the second must wait
	}
}
