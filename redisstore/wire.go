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

// A command is one run of the script.
type command struct {
	modes
	keys         []string
	args         []any
	checksPolicy bool
}

func (b *backend) newCommand(node string, jobs []*remote.Job) *command {
	c := &command{keys: make([]string, len(jobs)), checksPolicy: b.needsPolicyCheck(node)}
	c.jobs, c.inDoubt = jobs, make([]bool, len(jobs))
	var (
		list     = make([]byte, 0, 56*len(jobs))
		distinct []*remote.Op // most requests of a batch are alike but for account and key
	)
	for i, job := range jobs {
		c.keys[i], c.inDoubt[i] = accountKey(job.Limiter, job.Account), job.Outcome == remote.InDoubt
		list = le.AppendUint32(appendNumber(list, int64(job.Seq)), uint32(job.Memory()/time.Second))
		list = le.AppendUint32(list, 0) // the size of what follows
		start := len(list)
		for ops := job.Ops; len(ops) > 0; {
			op, calls := ops[0], identical(ops)
			index := slices.IndexFunc(distinct, func(other *remote.Op) bool { return alike(op, other) })
			if index < 0 {
				index, distinct = len(distinct), append(distinct, op)
			}
			list = le.AppendUint16(le.AppendUint16(list, uint16(index+1)), uint16(calls))
			list = appendKeySuffix(list, op.Key)
			ops = ops[calls:]
		}
		le.PutUint32(list[start-4:], uint32(len(list)-start))
	}
	c.args = append(make([]any, 0, 4+len(distinct)), &c.modes, b.receiptField, c.checksPolicy, list)
	clocks := remote.Clocks{}
	for _, op := range distinct {
		c.args = append(c.args, encodeRequest(op, clocks))
	}
	return c
}

func alike(a, b *remote.Op) bool {
	return a.Adjust == b.Adjust && a.Now == b.Now && a.Clock == b.Clock && slices.Equal(a.Charges, b.Charges)
}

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
	b := appendBool(make([]byte, 0, 32+80*len(op.Charges)), op.Adjust)
	b = le.AppendUint16(appendNumber(b, op.Now, grace, clock), uint16(len(op.Charges)))
	for i := range op.Charges {
		c, kind := &op.Charges[i], byte(quotaField)
		if c.Rolling() {
			kind = logField
		}
		b = append(append(b, byte(1+len(c.Name)), kind), c.Name...)
		window := (c.Window + time.Microsecond - 1).Microseconds()
		b = appendNumber(appendBool(b, c.PerKey), c.Amount, c.Max, c.MaxOverage, window, c.Expiry, c.Start, c.End, c.Keep, c.OverageFloor)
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
