package redisstore

import (
	"fmt"
	"time"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

// An answer is what is left to read of the script's numbers for one account.
type answer struct {
	rest  string
	short bool // more has been read than there was
}

func (a *answer) next() int64 {
	if len(a.rest) < 8 {
		a.short = true
		return 0
	}
	n := number(a.rest, 0)
	a.rest = a.rest[8:]
	return n
}

// readAnswers sets the outcome of each job from the script's answer.
func (c *command) readAnswers(answers []string) {
	for i, job := range c.jobs {
		a := answer{rest: answers[i]}
		_, seq := a.next(), a.next()
		message := a.rest
		switch readable := seq >= 0 && !a.short; {
		case readable && a.rest == "":
			job.Outcome = remote.NotApplied
		case readable && a.readCounts(job.Ops):
			job.Outcome = remote.Applied
		default:
			// An account that cannot be read cannot settle a doubt either.
			job.Outcome = remote.NotApplied
			job.Err = fmt.Errorf("%w: account %q: %+.300q", ledger.ErrRejected, job.Account, message)
		}
	}
}

// readCounts fills in ops, and reports whether the answer is well formed.
func (a *answer) readCounts(ops []*remote.Op) bool {
	for len(ops) > 0 {
		calls, admitted := ops[:identical(ops)], int(a.next())
		ops = ops[len(calls):]
		for i, op := range calls {
			if op.Admitted = i < admitted; admitted < 0 {
				op.Err = remote.ErrSkew
			}
		}
		for i := 0; i < len(calls[0].Charges) && admitted >= 0; i++ {
			if calls[0].Charges[i].Rolling() {
				a.replayLog(calls, admitted, i)
			} else {
				a.replayQuota(calls, admitted, i)
			}
		}
	}
	return a.rest == "" && !a.short
}

// replayQuota works out charge i of each call from the quota's period before them.
func (a *answer) replayQuota(calls []*remote.Op, admitted, i int) {
	before := count.Record{Start: calls[0].Charges[i].Start, End: calls[0].Charges[i].End, Used: a.next()}
	if before.Used < 0 {
		before = count.Record{Start: a.next(), End: a.next(), Used: a.next(), Overage: a.next(), Peak: a.next(), OverageFrom: a.next()}
	}
	q := before.Quota()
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
func (a *answer) replayLog(calls []*remote.Op, admitted, i int) {
	used, reset, wait, expiry := a.next(), a.next(), a.next(), a.next()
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
