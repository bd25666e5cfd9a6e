package redisstore

import (
	"sync/atomic"
	"time"

	"github.com/planlimit/planlimit/internal/remote"
)

// A command is one run of the script, whose arguments lua/batch.lua describes. It
// applies its jobs or, if they are in doubt, looks up the receipt of the command
// that they were in.
type command struct {
	skips
	grouping grouping
	needs    parts
	receipt  remote.Receipt
	keys     []string
	args     []any
}

// newCommand returns the command that applies jobs, with its receipt in slot. With
// check set, it also looks at the server's set-up.
func (b *backend) newCommand(jobs []*remote.Job, g grouping, slot string, check bool) *command {
	c := &command{skips: skips{jobs: jobs}, grouping: g, receipt: b.receipts.In(slot)}
	var (
		batch = batch{runs: make([]byte, 0, 48*len(jobs))}
		ttl   time.Duration
	)
	for i, job := range jobs {
		job.Receipt, job.Place, ttl = c.receipt, batch.size, max(ttl, job.ReceiptTTL())
		batch.add(i, job.Ops)
	}
	if c.needs = batch.needs; g == acrossSlots {
		c.needs |= otherSlots
	}
	b.fill(c, &batch, ttl, check)
	for _, job := range jobs {
		if key := accountKey(job.Limiter, job.Account); g == acrossSlots {
			c.args = append(c.args, key)
		} else {
			c.keys = append(c.keys, key)
		}
	}
	return c
}

// newLookup returns the command that finds out what became of jobs, and makes
// sure that they will never be applied if they have not been. That holds for all
// of their command, which may have had an adjustment for another account.
func (b *backend) newLookup(jobs []*remote.Job) *command {
	c := &command{skips: skips{jobs: jobs, looksUp: true}, receipt: jobs[0].Receipt}
	b.fill(c, &batch{}, remote.AdjustTTL, true)
	return c
}

// fill gives c its keys and arguments, up to the accounts.
func (b *backend) fill(c *command, batch *batch, ttl time.Duration, check bool) {
	header := appendNumber(make([]byte, 0, 20), int64(c.receipt.Seq), int64(ttl/time.Second))
	header = appendBool(le.AppendUint16(header, uint16(len(batch.shapes))), check, b.allowEviction)
	c.keys = append(make([]string, 0, 1+len(c.jobs)), b.receiptKey(c.receipt.Slot, c.jobs[0]))
	c.args = append(make([]any, 0, 8), &c.skips, string(receiptField)+c.receipt.Slot, header, batch.runs)
	for _, shape := range batch.shapes {
		c.args = append(c.args, shape.encoded)
	}
}

// skips is the script's first argument, which says what jobs to leave out.
// go-redis asks for it as it writes to the socket, and again each time it repeats
// the command. That is the last moment at which a job can be withdrawn, and the
// only way to know whether it was ever sent.
type skips struct {
	jobs    []*remote.Job
	looksUp bool // another command's receipt, and applies nothing itself
	sends   atomic.Int32
}

func (s *skips) MarshalBinary() ([]byte, error) {
	repeated := s.sends.Add(1) > 1
	b := appendBool(make([]byte, 0, 1+len(s.jobs)), repeated || s.looksUp) // an earlier copy may be on its way
	for _, job := range s.jobs {
		b = appendBool(b, job.Withdrawn())
	}
	return b, nil
}

// String is for hooks that log commands.
func (*skips) String() string { return "skips" }
