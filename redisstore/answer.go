package redisstore

import (
	"fmt"
	"time"

	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

// What the script gives in place of a number of admitted calls.
const (
	skewed  = -1
	failed  = -2
	notHeld = -3
)

// findings are what the script found out about its server.
type findings int64

const (
	goodSetup   findings = 1 << iota // permissions and eviction policy
	clusterNode                      // it is a node of Redis Cluster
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

func (a *answer) nextMicroseconds() time.Duration { return time.Duration(a.next()) * time.Microsecond }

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

// readReply sets the outcome of each job from a reply, which lua/account.lua describes.
func (c *command) readReply(reply string) findings {
	a := answer{rest: reply}
	_, _, found := a.next(), a.next(), findings(a.next())
	list := a.section()
	messages := a.rest
	sections := make([]answer, 0, len(c.jobs))
	for list.rest != "" {
		sections = append(sections, list.section())
	}
	if list.short {
		c.reject(malformedReply)
		return 0
	}
	var p replay
	for _, job := range c.jobs {
		switch {
		case job.Place >= len(sections) || sections[job.Place].rest == "":
			job.Outcome = remote.NotApplied
		case readSections(&p, job.Ops, sections[job.Place:], messages):
			job.Outcome = remote.Applied
		default:
			job.Outcome, job.Err = remote.NotApplied, rejection(job.Account, malformedReply)
		}
	}
	return found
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
func readSections(p *replay, ops []*remote.Op, sections []answer, messages string) bool {
	for i := 0; len(ops) > 0; i++ {
		calls := ops[:identical(ops)]
		if i == len(sections) || !sections[i].readCalls(p, calls, messages) {
			return false
		}
		ops = ops[len(calls):]
	}
	return true
}

func (a *answer) readCalls(p *replay, calls []*remote.Op, messages string) bool {
	var err error
	first, admitted := calls[0], a.next()
	switch admitted {
	case skewed:
		err = remote.ErrSkew
	case failed:
		from, to := a.next(), a.next()
		if from < 1 || to < from-1 || to > int64(len(messages)) {
			return false
		}
		err = rejection(first.Account, messages[from-1:to])
	case notHeld:
		charge := a.next()
		if charge < 1 || charge > int64(len(first.Counts)) {
			return false
		}
		clear(first.Counts)
		first.Counts[charge-1].Refused = true
	default:
		p.read(a, first)
		for _, op := range calls {
			p.run(op)
		}
	}
	for i, op := range calls {
		op.Admitted, op.Err = int64(i) < admitted, err
	}
	return a.rest == "" && !a.short
}
