package redisstore

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/planlimit/planlimit/internal/count"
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

// readAnswers sets the outcome of each job from the script's answer.
func (c *command) readAnswers(answers []string) {
	for i, job := range c.jobs {
		switch answer := answers[i]; {
		case answer == "V":
			job.Outcome = remote.NotApplied
		case answer != "" && answer[0] == 'A' && readCounts(job.Ops, answer[1:]):
			job.Outcome = remote.Applied
		default:
			// An account that cannot be read cannot settle a doubt either.
			job.Outcome = remote.NotApplied
			job.Fail(fmt.Errorf("%w: account %q: %+.300q", ledger.ErrRejected, job.Account, answer[min(1, len(answer)):]))
		}
	}
}

const logAnswerSize = 32

// readCounts fills in ops from an answer, and reports whether it is well formed.
func readCounts(ops []*remote.Op, answer string) bool {
	for len(ops) > 0 {
		calls := ops[:identical(ops)]
		ops = ops[len(calls):]
		if len(answer) < 2 {
			return false
		}
		admitted := int(int16(le.Uint16([]byte(answer[:2]))))
		answer = answer[2:]
		for i, op := range calls {
			if op.Admitted = i < admitted; admitted < 0 {
				op.Err = remote.ErrSkew
			}
		}
		for i := 0; i < len(calls[0].Charges) && admitted >= 0; i++ {
			size, replay := quotaSize, replayQuota
			if calls[0].Charges[i].Rolling() {
				size, replay = logAnswerSize, replayLog
			}
			if len(answer) < size {
				return false
			}
			replay(calls, admitted, i, answer[:size])
			answer = answer[size:]
		}
	}
	return answer == ""
}

// replayQuota works out charge i of each call from the quota's record before them.
func replayQuota(calls []*remote.Op, admitted, i int, before string) {
	q := parseQuota(before).Quota()
	for j, op := range calls {
		switch c, n := &op.Charges[i], &op.Counts[i]; {
		case q.Empty():
			*n = ledger.Count{Start: c.Start, End: c.End}
		case j < admitted:
			q.Add(c, n)
		default:
			q.Check(c, op.Now, n)
		}
	}
}

// replayLog works out charge i of each call from the log's state after them.
func replayLog(calls []*remote.Op, admitted, i int, after string) {
	used, reset, wait, expiry := number(after, 0), number(after, 1), number(after, 2), number(after, 3)
	for j, op := range calls {
		n := ledger.Count{Used: used, Reset: time.Duration(reset) * time.Microsecond}
		if amount := op.Charges[i].Amount; j < admitted && amount > 0 {
			n.Used, n.Expiry = used-int64(admitted-1-j)*amount, expiry
		} else if j >= admitted && wait >= 0 {
			n.Refused, n.Reset = true, time.Duration(wait)*time.Microsecond
		}
		op.Counts[i] = n
	}
}

const quotaSize = 64

func parseQuota(s string) count.Record {
	return count.Record{
		Start: number(s, 1), End: number(s, 2), Keep: number(s, 3), Used: number(s, 4),
		Overage: number(s, 5), Peak: number(s, 6), OverageFrom: number(s, 7),
	}
}
