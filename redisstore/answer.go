package redisstore

import (
	"fmt"
	"time"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

// What the script gives in place of a number of admitted calls.
const (
	skewed = -1
	failed = -2
)

const malformedReply = "the script's reply is malformed"

// An answer is what is left to read of some of the script's numbers.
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

// section takes a count and then that many numbers.
func (a *answer) section() answer {
	n := a.next()
	if a.short || n < 0 || n > int64(len(a.rest)/8) {
		*a = answer{short: true}
		return *a
	}
	section := answer{rest: a.rest[:8*n]}
	a.rest = a.rest[8*n:]
	return section
}

// readReply sets the outcome of each job, and reports whether the script found
// the eviction policy safe.
func (c *command) readReply(reply string) (safe bool) {
	a := answer{rest: reply}
	_, _, safe = a.next(), a.next(), a.next() == 1
	list := a.section()
	messages := a.rest
	sections := make([]answer, 0, len(c.jobs))
	for list.rest != "" {
		sections = append(sections, list.section())
	}
	if list.short {
		c.reject(malformedReply)
		return false
	}
	for _, job := range c.jobs {
		switch {
		case job.Place >= len(sections) || sections[job.Place].rest == "":
			job.Outcome = remote.NotApplied
		case readSections(job.Ops, sections[job.Place:], messages):
			job.Outcome = remote.Applied
		default:
			job.Outcome, job.Err = remote.NotApplied, rejection(job.Account, malformedReply)
		}
	}
	return safe
}

// reject ends c's jobs, and any doubt about them, with an error.
func (c *command) reject(message string) {
	for _, job := range c.jobs {
		job.Outcome, job.Err = remote.NotApplied, rejection(job.Account, message)
	}
}

func rejection(account, message string) error {
	return fmt.Errorf("%w: account %q: %+.300q", ledger.ErrRejected, account, message)
}

// readSections fills in ops, and reports whether their sections are well formed.
func readSections(ops []*remote.Op, sections []answer, messages string) bool {
	for i := 0; len(ops) > 0; i++ {
		calls := ops[:identical(ops)]
		if i == len(sections) || !sections[i].readCalls(calls, messages) {
			return false
		}
		ops = ops[len(calls):]
	}
	return true
}

func (a *answer) readCalls(calls []*remote.Op, messages string) bool {
	var err error
	admitted := int(a.next())
	switch admitted {
	case skewed:
		err = remote.ErrSkew
	case failed:
		from, to := a.next(), a.next()
		if from < 1 || to < from-1 || to > int64(len(messages)) {
			return false
		}
		err = rejection(calls[0].Account, messages[from-1:to])
	}
	for i, op := range calls {
		op.Admitted, op.Err = i < admitted, err
	}
	for i := 0; i < len(calls[0].Charges) && err == nil; i++ {
		if calls[0].Charges[i].Kind == ledger.Window {
			a.replayLog(calls, admitted, i)
		} else {
			a.replayQuota(calls, admitted, i)
		}
	}
	return a.rest == "" && !a.short
}

// replayQuota works out charge i of each call from the quota's period before them.
func (a *answer) replayQuota(calls []*remote.Op, admitted, i int) {
	before := count.Record{Start: calls[0].Charges[i].Start, End: calls[0].Charges[i].End, Used: a.next()}
	if before.Used < 0 {
		before = count.Record{Start: a.next(), End: a.next(), Used: a.next(), Overage: a.next()}
		_, before.OverageFrom = a.next(), a.next()
	}
	q := before.Quota()
	book := onePeriod{q: &q}
	for j, op := range calls {
		one := &ledger.Request{Now: before.Start, Charges: []ledger.Charge{op.Charges[i]}, Counts: op.Counts[i : i+1]}
		one.Charges[0].Start, one.Charges[0].End, one.Charges[0].Anchor = before.Start, before.End, 0
		switch c, n := &op.Charges[i], &op.Counts[i]; {
		case q.Empty():
			*n = ledger.Count{Start: c.Start, End: c.End}
		case j < admitted:
			count.Adjust(book, one, 0)
		default:
			count.Charge(onePeriod{q: new(q.Record().Quota())}, one, 0)
			if !n.Refused {
				one.Charges = []ledger.Charge{{}}
				count.Charge(book, one, 0)
			}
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

type onePeriod struct {
	count.Book
	q *count.Quota
}

func (b onePeriod) Open(*ledger.Request, *ledger.Charge, bool) *count.Quota { return b.q }
