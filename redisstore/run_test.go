package redisstore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/ledger"
)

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
	send := func(c *command) {
		require.NoError(t, countScripts()[c.needs].Run(t.Context(), client, c.keys, c.args...).Err())
	}
	lookUp := func(job *remote.Job) {
		job.Outcome = remote.InDoubt
		b.Run(t.Context(), []*remote.Job{job}, func([]*remote.Job) {})
		require.NoError(t, job.Err)
	}
	several, withdrawn, damaged, last := newJob("several", 4, 4, 3, 2), newJob("withdrawn", 1, 2), newJob("damaged", 1), newJob("last", 7)
	withdrawn.Withdraw()
	send(b.newCommand([]*remote.Job{several, withdrawn, damaged, last}, together, "first", false))

	lookUp(last)
	require.Equal(t, remote.Applied, last.Outcome)
	require.EqualValues(t, 7, last.Ops[0].Counts[0].Used)
	lookUp(damaged)
	require.ErrorContains(t, damaged.Ops[0].Err, "malformed qmonth")
	lookUp(withdrawn)
	require.Equal(t, remote.NotApplied, withdrawn.Outcome)
	lookUp(several)
	for i, used := range []int64{4, 8, 8, 10} {
		require.Equal(t, i != 2, several.Ops[i].Admitted)
		require.Equal(t, used, several.Ops[i].Counts[0].Used)
	}

	delayed := newJob("delayed", 1)
	command := b.newCommand([]*remote.Job{delayed}, together, "second", false)
	lookUp(delayed)
	require.Equal(t, remote.NotApplied, delayed.Outcome)
	fence := client.HGet(t.Context(), receiptsKey("second"), string(receiptField)+command.receipt.Slot).Val()
	require.GreaterOrEqual(t, number(fence, 0), now+int64(remote.AdjustTTL/time.Second), "another job may have been an adjustment")
	send(command)
	require.Zero(t, client.Exists(t.Context(), accountKey("", "delayed")).Val(), "a command that was given up is never applied")
}
