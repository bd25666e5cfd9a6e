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
					Charges: []ledger.Charge{{Kind: ledger.Window, Name: "hour", Amount: amount, Max: length + 19, Window: time.Hour}},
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

// Each job of a batch must find its own part of the one receipt.
func TestJobsInDoubtLearnTheirFateApart(t *testing.T) {
	client := testserver.RedisClient(t, testserver.Redis(t).Addr)
	b, now := &backend{client: client}, time.Now().Unix()
	require.NoError(t, client.HSet(t.Context(), accountKey("", "damaged"), "q", "junk").Err())
	newJob := func(account string, amounts ...int64) *remote.Job {
		job := &remote.Job{Account: account}
		for _, amount := range amounts {
			job.Ops = append(job.Ops, &remote.Op{Request: ledger.Request{
				Account: account, Now: now, Counts: make([]ledger.Count, 1),
				Charges: []ledger.Charge{{Name: "month", Amount: amount, Max: 10, Start: now - 1, End: now + 1000}},
			}})
		}
		return job
	}
	send := func(c *command) { require.NoError(t, countScript.Run(t.Context(), client, c.keys, c.args...).Err()) }
	inquire := func(job *remote.Job) {
		job.Outcome = remote.InDoubt
		b.Run(t.Context(), []*remote.Job{job}, func([]*remote.Job) {})
		require.NoError(t, job.Err)
	}
	several, withdrawn, damaged, last := newJob("several", 4, 4, 3, 2), newJob("withdrawn", 1, 2), newJob("damaged", 1), newJob("last", 7)
	withdrawn.Withdraw()
	send(b.newCommand("", []*remote.Job{several, withdrawn, damaged, last}))

	inquire(last)
	require.Equal(t, remote.Applied, last.Outcome)
	require.EqualValues(t, 7, last.Ops[0].Counts[0].Used)
	inquire(damaged)
	require.ErrorContains(t, damaged.Ops[0].Err, "malformed qmonth")
	inquire(withdrawn)
	require.Equal(t, remote.NotApplied, withdrawn.Outcome)
	inquire(several)
	for i, used := range []int64{4, 8, 8, 10} {
		require.Equal(t, i != 2, several.Ops[i].Admitted)
		require.Equal(t, used, several.Ops[i].Counts[0].Used)
	}

	delayed := newJob("delayed", 1)
	command := b.newCommand("", []*remote.Job{delayed})
	inquire(delayed)
	require.Equal(t, remote.NotApplied, delayed.Outcome)
	fence := client.HGet(t.Context(), receiptsKey, string(receiptField)+command.receipt.Slot).Val()
	require.GreaterOrEqual(t, number(fence, 0), now+int64(remote.AdjustTTL/time.Second), "another job may have been an adjustment")
	send(command)
	require.Zero(t, client.Exists(t.Context(), accountKey("", "delayed")).Val(), "a command that was given up is never applied")
}
