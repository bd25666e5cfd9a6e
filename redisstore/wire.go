package redisstore

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"slices"
	"time"

	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

var le = binary.LittleEndian

// A command is one run of the script. It applies its jobs or, if they are in
// doubt, fetches the receipt of the command that they were in.
type command struct {
	skips
	receipt remote.Receipt
	keys    []string
	args    []any
}

// newCommand returns the command that applies jobs.
func (b *backend) newCommand(node string, jobs []*remote.Job) *command {
	var memory time.Duration
	for _, job := range jobs {
		memory = max(memory, job.ReceiptTTL())
	}
	c := b.emptyCommand(jobs, b.nextReceipt(), memory)
	var (
		runs     = make([]byte, 0, 40*len(jobs))
		distinct []*remote.Op // most requests of a batch are alike but for account and key
		sections int
	)
	for _, job := range jobs {
		job.Receipt, job.Place = c.receipt, sections
		c.keys = append(c.keys, accountKey(job.Limiter, job.Account))
		for ops := job.Ops; len(ops) > 0; sections++ {
			op, calls := ops[0], identical(ops)
			index := slices.IndexFunc(distinct, func(other *remote.Op) bool { return alike(op, other) })
			if index < 0 {
				index, distinct = len(distinct), append(distinct, op)
			}
			for _, n := range [...]int{len(c.keys), index + 1, calls} {
				runs = le.AppendUint16(runs, uint16(n))
			}
			runs = appendKeySuffix(runs, op.Key)
			ops = ops[calls:]
		}
	}
	c.args = append(c.args, b.needsPolicyCheck(node), runs)
	clocks := remote.Clocks{}
	for _, op := range distinct {
		c.args = append(c.args, encodeRequest(op, clocks))
	}
	return c
}

// newInquiry returns the command that finds out what became of jobs, and makes
// sure that they will never be applied if they have not been. That holds for all
// of their command, which may have had an adjustment for another account.
func (b *backend) newInquiry(jobs []*remote.Job) *command {
	c := b.emptyCommand(jobs, jobs[0].Receipt, remote.AdjustTTL)
	c.inquires, c.args = true, append(c.args, false, "")
	return c
}

func (b *backend) emptyCommand(jobs []*remote.Job, receipt remote.Receipt, memory time.Duration) *command {
	c := &command{skips: skips{jobs: jobs}, receipt: receipt}
	c.keys = append(make([]string, 0, 1+len(jobs)), b.receiptKey(jobs[0]))
	c.args = append(make([]any, 0, 6), &c.skips, string(receiptField)+receipt.Slot, appendNumber(nil, int64(receipt.Seq), int64(memory/time.Second)))
	return c
}

func alike(a, b *remote.Op) bool {
	return a.Adjust == b.Adjust && a.Now == b.Now && a.Clock == b.Clock && hasKey(a) == hasKey(b) && slices.Equal(a.Charges, b.Charges)
}

func hasKey(op *remote.Op) bool { return op.Key != ledger.Key{} }

// identical returns how many of the first ops the script can decide as one.
// Huge amounts are left apart, since multiplying them would lose digits.
func identical(ops []*remote.Op) int {
	first, n := ops[0], 1
	if len(ops) == 1 || first.Adjust || slices.ContainsFunc(first.Charges, func(c ledger.Charge) bool { return c.Amount > math.MaxInt32 }) {
		return 1
	}
	for n < len(ops) && ops[n].Key == first.Key && alike(ops[n], first) {
		n++
	}
	return n
}

func encodeRequest(op *remote.Op, clocks remote.Clocks) []byte {
	var grace, clock int64
	if op.Clock != nil {
		grace, clock = int64(remote.SandboxGrace/time.Second), clocks.Now(op.Clock).UnixMicro()
	}
	b := appendBool(make([]byte, 0, 32+96*len(op.Charges)), op.Adjust)
	b = le.AppendUint16(appendNumber(b, op.Now, grace, clock), uint16(len(op.Charges)))
	for i := range op.Charges {
		c, kind := &op.Charges[i], byte(quotaField)
		place := slices.Index(pairedNames[:], c.Name) + 1
		if c.Kind == ledger.Window {
			kind, place = logField, 0
		}
		b = append(append(b, byte(1+len(c.Name)), kind), c.Name...)
		b = appendBool(append(b, byte(place)), c.PerKey && hasKey(op))
		window := (c.Window + time.Microsecond - 1).Microseconds()
		b = appendNumber(b, c.Amount, c.Max, c.MaxOverage, window, c.Expiry, c.Start, c.End, c.Keep, c.OverageFloor)
	}
	return b
}

// appendKeySuffix appends, after its length, what a key adds to a field's name.
func appendKeySuffix(b []byte, key ledger.Key) []byte {
	if key == (ledger.Key{}) {
		return append(b, 0)
	}
	return hex.AppendEncode(append(b, byte(1+2*len(key)), keyMark), key[:])
}

func appendBool(b []byte, set bool) []byte {
	if set {
		return append(b, 1)
	}
	return append(b, 0)
}

func appendNumber(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		f := float64(n)
		if n == ledger.Unlimited {
			f = math.Inf(1)
		}
		b = le.AppendUint64(b, math.Float64bits(f))
	}
	return b
}

// number returns the i-th packed double of s.
func number(s string, i int) int64 {
	return int64(math.Float64frombits(le.Uint64([]byte(s[8*i : 8*i+8]))))
}
