package redisstore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

func FuzzHash(f *testing.F) {
	numbers := func(ns ...int64) string { return string(appendNumber(nil, ns...)) }
	period := func(start, end, used int64) string { return numbers(start, end) + "\x32\x00\x00\x00" + numbers(used) }
	expiry, some, none := numbers(4e9), period(100, 200, 7), string(make([]byte, 28))
	f.Add("acme", version, "q", expiry+some+some)
	f.Add("acme", version, "q", expiry+none+some+numbers(0, 0, 0, 2, 0, 6))
	f.Add("acme", version, "q", expiry+none+none)
	f.Add("acme", version, "qyear", expiry+some+some)
	f.Add("}{é %", version, "qyear/000102030405060708090a0b0c0d0e0f@200", expiry+some+none)
	f.Add("a", version, "q", expiry+period(200, 100, ledger.Unlimited)+none)
	f.Add("a", version, "q/0g", "short")
	f.Add("a", version, "rsecond#3", "")
	f.Add("a", "3", "q", expiry+some+some)
	f.Add("a", "1", "q", expiry+some+some)
	f.Add("a", version, "qproject=a+%40b/000102030405060708090a0b0c0d0e0f@200", expiry+some+none+numbers(2, -5, 6, 0, 0, 0, 3, 1, 0, 0))
	f.Add("a", version, "qproject=%zz", expiry+some+none)
	f.Add("a", version, "g=promo+1", expiry+numbers(30))
	f.Add("a", version, "g=promo", expiry+numbers(-1))
	f.Add("a", version, "hjob:=1", expiry+numbers(1, 5e15, 1))
	f.Fuzz(func(t *testing.T, account, stored, field, value string) {
		back, err := accountOf(accountKey("api", account))
		require.NoError(t, err)
		require.Equal(t, account, back)
		id, ok := parseField(fieldName(&ledger.Charge{Name: "project", Label: account}) + "@200")
		require.True(t, ok)
		require.Equal(t, count.ID{Name: "project", Label: account}, id)

		periods, err := periodsIn(account, []string{field, value, versionField, stored})
		if err != nil {
			return
		}
		require.Contains(t, []string{"1", version}, stored)
		require.Equal(t, field != "" && (field[0] == quotaField || field[0] == grantField), len(periods) > 0, "a quota or grant is listed or is an error")
		for _, p := range periods {
			require.True(t, p.Grant || p.Start < p.End, "%+v", p)
			require.True(t, 0 <= p.Overage && 0 <= p.Granted && p.Overage+p.Granted <= p.Used && p.Used <= ledger.MaxCount, "%+v", p)
			require.True(t, ledger.UnknownMax <= p.Max && p.Max <= ledger.MaxCount || p.Max == ledger.Unlimited, "%+v", p)
		}
	})
}

func FuzzAnswer(f *testing.F) {
	numbers := func(ns ...int64) string { return string(appendNumber(nil, ns...)) }
	counted := func(s string) string { return numbers(int64(len(s)/8)) + s }
	head, log, grantAndHold := numbers(500, 7, 1), numbers(3, 1000, 0, 5e15), numbers(2, 1, 5e15)
	for _, section := range []string{
		numbers(2) + log + numbers(4) + grantAndHold, numbers(0) + log + numbers(-1, 100, 200, 9, 4, 1, 1, 6) + grantAndHold,
		numbers(skewed), numbers(failed, 1, 9), numbers(failed, 5, 99), numbers(notHeld, 3), numbers(notHeld, 9), numbers(1) + "short", "",
	} {
		f.Add(head+counted(counted(section))+"malformed", uint8(2))
		f.Add(head+counted(counted(section))+"malformed", uint8(4))
	}
	f.Add(head+counted(""), uint8(0))
	f.Add("", uint8(0))
	f.Fuzz(func(t *testing.T, reply string, calls uint8) {
		job := &remote.Job{Outcome: remote.InDoubt}
		for range 1 + calls%4 {
			job.Ops = append(job.Ops, &remote.Op{Adjust: calls%8 == 4, Request: ledger.Request{
				Now: 150, Counts: make([]ledger.Count, 4),
				Charges: []ledger.Charge{
					{Kind: ledger.Window, Name: "second", Amount: 1, Max: 5, Window: time.Second},
					{Name: "month", Amount: 1, Max: 5, MaxOverage: 9, Start: 100, End: 200},
					{Kind: ledger.Hold, Name: "month", Amount: 1, Window: time.Second},
					{Kind: ledger.Grant, Name: "month", Label: "promo", Max: 3},
				},
			}})
		}
		c := &command{skips: skips{jobs: []*remote.Job{job}}}
		c.readReply(reply)

		const listLength, sectionLength = 3, 4
		switch {
		case job.Err != nil:
			require.Equal(t, remote.NotApplied, job.Outcome)
			require.ErrorIs(t, job.Err, ledger.ErrRejected)
		case job.Outcome == remote.NotApplied:
			require.True(t, number(reply, listLength) == 0 || number(reply, sectionLength) == 0, "only an empty answer is sent again")
		case job.Ops[0].Err != nil:
			require.ErrorIs(t, job.Ops[0].Err, ledger.ErrRejected)
			require.False(t, job.Ops[0].Admitted)
		default:
			require.Equal(t, remote.Applied, job.Outcome)
			require.Contains(t, []int64{2, 9, 16}, number(reply, sectionLength))
		}
	})
}
