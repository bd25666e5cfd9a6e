package redisstore

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/internal/memory"
	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/ledger"
)

// A twin sends the same batches to the script and to the Go rule, and compares the
// counts. It puts batches together by hand, so their calls are sure to be folded
// and to share shapes.
type twin struct {
	*testing.T
	*rand.Rand
	client    *redis.Client
	backend   *backend
	reference *memory.Store
	now       time.Time
	expiries  map[int64]int64 // the reference's, by the script's
}

func newTwin(t *testing.T) *twin {
	client := testserver.RedisClient(t, testserver.Redis(t).Addr)
	return &twin{t, rand.New(rand.NewPCG(1, 2)), client, &backend{client: client}, memory.New(1000), time.Unix(1_800_000_000, 0), map[int64]int64{}}
}

func (w *twin) Now() time.Time { return w.now }

func (w *twin) advance(d time.Duration) { w.now = w.now.Add(d.Truncate(time.Microsecond)) }

func pick[T any](w *twin, choices ...T) T { return choices[w.IntN(len(choices))] }

func (w *twin) op(account string, adjust bool, charges ...ledger.Charge) *remote.Op {
	return &remote.Op{Adjust: adjust, Request: ledger.Request{
		Account: account, Now: w.now.Unix(), Clock: w, Charges: slices.Clone(charges), Counts: make([]ledger.Count, len(charges)),
	}}
}

// send runs ops as one batch. Those of an account must be next to each other.
func (w *twin) send(ops ...*remote.Op) {
	var jobs []*remote.Job
	for i, op := range ops {
		if i == 0 || op.Account != ops[i-1].Account {
			jobs = append(jobs, &remote.Job{Account: op.Account})
		}
		jobs[len(jobs)-1].Ops = append(jobs[len(jobs)-1].Ops, op)
	}
	w.backend.Run(w.Context(), jobs, func([]*remote.Job) {})
	for _, job := range jobs {
		require.NoError(w, job.Err)
	}
	for _, op := range ops {
		require.NoError(w, op.Err)
		want := op.Request
		want.Charges, want.Counts = slices.Clone(op.Charges), make([]ledger.Count, len(op.Counts))
		for i := range want.Charges {
			want.Charges[i].Expiry = w.expiries[want.Charges[i].Expiry]
		}
		if op.Adjust {
			w.reference.Adjust(&want)
		} else {
			admitted, err := w.reference.Charge(&want, 0)
			require.NoError(w, err)
			require.Equal(w, admitted, op.Admitted, "%+v", op.Request)
		}
		for i, n := range op.Counts {
			if _, known := w.expiries[n.Expiry]; !known && n.Expiry != 0 {
				w.expiries[n.Expiry] = want.Counts[i].Expiry
			}
			n.Expiry = w.expiries[n.Expiry]
			require.Equal(w, want.Counts[i], n, "charge %d of %+v, adjusting: %v", i, op.Request, op.Adjust)
		}
	}
}

func (w *twin) comparePeriods() {
	q := ledger.Query{Through: math.MaxInt64, Now: w.now.Unix(), Grants: true}
	want, got := map[ledger.Period]int{}, map[ledger.Period]int{}
	for p, err := range w.reference.Periods(w.Context(), q) {
		require.NoError(w, err)
		want[p]++
	}
	for p, err := range (&Store{backend: w.backend}).Periods(w.Context(), q) {
		require.NoError(w, err)
		got[p]++
	}
	require.NotEmpty(w, want)
	require.Equal(w, want, got)
}

// charges returns a request of one shape, with any numbers and labels.
func (w *twin) charges() []ledger.Charge {
	now, label, cost := w.now.Unix(), pick(w, "a", "b", "é @1#2/=%", strings.Repeat("é", 64)), pick[int64](w, 1, 1, 3, 20)
	quota := func(name, label string, length int64) ledger.Charge {
		start := now - (now+pick[int64](w, 0, 0, 0, 3))%length
		return ledger.Charge{
			Name: name, Label: label, Amount: cost, Max: pick(w, 0, 40, 40, 100, ledger.Unlimited), MaxOverage: pick(w, 0, 25, ledger.Unlimited),
			Start: start, End: start + length, Keep: pick[int64](w, 1e6, 1e6, 2e6), Anchor: pick(w, 0, 0, 0, 0, start, start-1, now, now+1),
		}
	}
	hold := func(name, label string) ledger.Charge {
		return ledger.Charge{Kind: ledger.Hold, Name: name, Label: label, Amount: pick[int64](w, 0, 1, 2), Max: 30, Window: pick(w, 1500*time.Millisecond, 9*time.Second)}
	}
	grant := func(id string) ledger.Charge {
		return ledger.Charge{Kind: ledger.Grant, Name: "month", Label: id + strconv.FormatInt(now/30, 10), Max: pick[int64](w, 10, 50)}
	}
	return []ledger.Charge{
		{Kind: ledger.Window, Name: "tokens", Label: label, PerKey: true, Amount: cost, Max: pick[int64](w, 15, 200), Window: 3 * time.Second},
		hold("tokens", label), quota("day", "", 5), quota("month", "", 20), hold("month", ""), grant("trial "), grant("paid "),
		quota("project", label, 10), hold("concurrent", ""),
	}
}

// adjustment returns one that changes what an earlier op was charged.
func (w *twin) adjustment(earlier *remote.Op) *remote.Op {
	op := w.op(earlier.Account, true)
	op.Key = earlier.Key
	for i, c := range earlier.Charges {
		c = c.Undo(&earlier.Counts[i])
		switch c.Kind {
		case ledger.Quota, ledger.Window:
			c.Amount = pick(w, c.Amount, c.Amount, -1, 0, 4, 70)
		case ledger.Hold:
			c.Expiry, c.Required = pick(w, c.Expiry, c.Expiry, 0), w.IntN(20) == 0
		}
		op.Charges = append(op.Charges, c)
	}
	// It may name counters twice, and whether it does may depend on a label.
	again := w.charges()
	op.Charges = append(op.Charges, again[7], again[0], again[8], again[2])
	op.Counts = make([]ledger.Count, len(op.Charges))
	return op
}

func (w *twin) copyOf(earlier *remote.Op) *remote.Op {
	op := w.op(earlier.Account, true, earlier.Charges[3], earlier.Charges[7], ledger.Charge{Kind: ledger.Grant, Name: "grant:", Label: "copied"})
	for i := range op.Charges {
		c, shift := &op.Charges[i], pick[int64](w, 0, 0, -1000)
		c.Amount, c.Overage, c.Granted, c.Max = w.Int64N(150), w.Int64N(30), pick(w, 0, w.Int64N(30)), pick(w, c.Max, ledger.UnknownMax)
		c.Start, c.End, c.Anchor = c.Start+shift, c.End+shift, c.Start+shift
	}
	op.Copy = true
	return op
}

func TestBatchesMatchTheGoRule(t *testing.T) {
	t.Parallel()
	w := newTwin(t)
	past := map[string][]*remote.Op{}
	for range 400 {
		w.advance(time.Duration(w.Int64N(int64(time.Second))))
		var batch []*remote.Op
		for _, account := range []string{"a", "b", "c", "d"} {
			for range w.IntN(3) {
				earlier := past[account][max(0, len(past[account])-1<<w.IntN(8)):]
				switch n := w.IntN(10); {
				case n == 0 && len(earlier) > 0:
					batch = append(batch, w.copyOf(earlier[0]))
				case n < 4 && len(earlier) > 0:
					batch = append(batch, w.adjustment(earlier[0]))
				default:
					charges, key := w.charges(), ledger.Key{byte(w.IntN(3))}
					for range pick(w, 1, 1, 2, 9) {
						batch = append(batch, w.op(account, false, charges...))
						batch[len(batch)-1].Key = key
					}
				}
			}
		}
		w.send(batch...)
		for _, op := range batch {
			if op.Admitted && !op.Adjust {
				past[op.Account] = append(past[op.Account], op)
			}
		}
	}
	w.comparePeriods()
}

// The Go rule has no chunks, so it is the reference for the script's.
func TestLongLogsMatchTheGoRule(t *testing.T) {
	t.Parallel()
	w := newTwin(t)
	chunks := func() int {
		return len(slices.DeleteFunc(w.client.HKeys(t.Context(), accountKey("", "acme")).Val(), func(f string) bool { return !strings.Contains(f, "#") }))
	}
	expiries, mostChunks := []int64{0}, 0
	for step := range 6000 {
		c := ledger.Charge{Kind: ledger.Window, Name: "hour", Amount: pick[int64](w, 1, 1, 1, 2), Max: 1200, Window: time.Hour}
		switch n := w.IntN(1000); {
		case n < 2:
			w.send(w.op("acme", true, c)) // drops what has expired, which the Go rule does on any call
			w.advance(-5 * time.Minute)
		case n < 4:
			w.advance(20 * time.Minute)
		case n < 8:
			c.Amount = -w.Int64N(60)
		case n < 100:
			c.Amount, c.Expiry = pick[int64](w, -1, -1, -2, -40), expiries[max(0, len(expiries)-1-w.IntN(1<<w.IntN(11)))]
		case n < 130:
			c.Amount, c.Max = 1+w.Int64N(400), 400 // the wait lies deep in the log
		default:
			w.advance(time.Duration(w.Int64N(int64(8 * time.Second))))
		}
		op := w.op("acme", c.Amount < 0, c)
		w.send(op)
		expiries = append(expiries, op.Counts[0].Expiry)
		if step%100 == 0 {
			mostChunks = max(mostChunks, chunks())
		}
	}
	assert.Greater(t, mostChunks, 20)
	assert.Less(t, mostChunks, 140, "a log has at most about 1,100 entries, of two words at most")

	w.advance(time.Hour)
	w.send(w.op("acme", false, ledger.Charge{Kind: ledger.Window, Name: "hour", Amount: 1, Max: 1, Window: time.Hour}))
	assert.Zero(t, chunks(), "spent chunks are deleted")
}

func TestFoldedCallsMatchTheGoRuleAtEachLengthOfLog(t *testing.T) {
	w := newTwin(t)
	for length := int64(30); length < 52; length++ {
		op := func(amount int64) *remote.Op {
			return w.op("log of "+strconv.FormatInt(length, 10), amount < 0,
				ledger.Charge{Kind: ledger.Window, Name: "hour", Amount: amount, Max: length + 19, Window: time.Hour})
		}
		for range length {
			w.advance(time.Second)
			w.send(op(1))
		}
		w.send(op(-1))
		w.send(op(20), op(20)) // the first merges into the newest entry, and the second must wait
	}
}

func TestManyHoldsMatchTheGoRule(t *testing.T) {
	t.Parallel()
	w := newTwin(t)
	var held []ledger.Charge
	for range 1500 {
		w.advance(time.Duration(w.Int64N(int64(3 * time.Second))))
		c := ledger.Charge{Kind: ledger.Hold, Name: "jobs", Amount: pick[int64](w, 1, 5), Max: 2000, Window: pick(w, 24*time.Second, 2*time.Minute, 17*time.Minute)}
		if w.IntN(3) == 0 && len(held) > 0 {
			w.send(w.op("acme", true, held[max(0, len(held)-1-w.IntN(500))]))
			continue
		}
		calls := []*remote.Op{w.op("acme", false, c), w.op("acme", false, c)}
		w.send(calls...)
		held = append(held, c.Undo(&calls[1].Counts[0]))
	}
	const entrySize = 16
	assert.Less(t, len(w.client.HGet(t.Context(), accountKey("", "acme"), "hjobs").Val()), 150*entrySize, "hundreds of holds share entries")
}
