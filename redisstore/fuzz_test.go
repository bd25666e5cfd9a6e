package redisstore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

var someQuota = string(appendNumber(nil, 4e9, 100, 200, 50, 7, 2, 0, 6))

func FuzzHash(f *testing.F) {
	f.Add("acme", version, "qmonth", someQuota)
	f.Add("}{é %", version, "qday/000102030405060708090a0b0c0d0e0f@200", someQuota)
	f.Add("a", version, "qmonth", string(appendNumber(nil, 0, 200, 100, 0, -1, ledger.Unlimited, 0, 0)))
	f.Add("a", version, "qday/0g", "short")
	f.Add("a", version, "rsecond#3", "")
	f.Add("a", "2", "qmonth", someQuota)
	f.Fuzz(func(t *testing.T, account, stored, field, value string) {
		back, err := accountOf(accountKey("api", account))
		require.NoError(t, err)
		require.Equal(t, account, back)

		periods, err := periodsIn(account, map[string]string{field: value, versionField: stored})
		if err != nil {
			return
		}
		require.Equal(t, version, stored)
		require.Equal(t, field != "" && field[0] == quotaField, len(periods) == 1, "a quota is listed or is an error")
		for _, p := range periods {
			require.Less(t, p.Start, p.End)
			require.True(t, 0 <= p.Overage && p.Overage <= p.Used && p.Used <= ledger.MaxCount, "%+v", p)
		}
	})
}

func FuzzAnswer(f *testing.F) {
	numbers := func(ns ...int64) string { return string(appendNumber(nil, ns...)) }
	head, log := numbers(500, 7), numbers(3, 1000, -1, 5e15)
	for _, answer := range []string{
		head + numbers(2) + log + numbers(4), head + numbers(0) + log + numbers(-1, 100, 200, 9, 4, 5, 6),
		head + numbers(-1), head + numbers(1) + "short", head, numbers(0, -1) + "malformed", "",
	} {
		f.Add(answer, uint8(2))
	}
	f.Fuzz(func(t *testing.T, answer string, calls uint8) {
		job := &remote.Job{Outcome: remote.InDoubt}
		for range 1 + calls%4 {
			job.Ops = append(job.Ops, &remote.Op{Request: ledger.Request{
				Now: 150, Counts: make([]ledger.Count, 2),
				Charges: []ledger.Charge{{Amount: 1, Max: 5, Window: time.Second}, {Amount: 1, Max: 5, MaxOverage: 9, Start: 100, End: 200}},
			}})
		}
		c := &command{modes: modes{jobs: []*remote.Job{job}}}
		c.readAnswers([]string{answer})

		switch {
		case job.Outcome == remote.Applied:
			require.NoError(t, job.Err)
			require.Contains(t, []int{3 * 8, 8 * 8, 14 * 8}, len(answer))
		case len(answer) == len(head) && number(answer, 1) >= 0:
			require.Equal(t, remote.NotApplied, job.Outcome)
			require.NoError(t, job.Err)
		default:
			require.Equal(t, remote.NotApplied, job.Outcome)
			require.ErrorIs(t, job.Err, ledger.ErrRejected)
		}
	})
}
