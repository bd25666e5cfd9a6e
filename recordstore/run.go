package recordstore

import (
	"context"
	"errors"
	"time"

	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

const (
	swapTimeout = 2 * time.Second
	maxAlone    = 8 // contended accounts that are under way at once
)

// A backend runs jobs. It decides from the records as it last saw them, and takes
// any other to be absent. So a decision is one call to the database if that guess is
// right, and otherwise the first call has told it the truth for a second.
type backend struct {
	db       DB
	queue    *remote.Store
	cache    cache
	clock    clock
	losses   losses
	reloads  reloads
	receipts remote.Receipts
	slots    remote.Slots
	alone    chan struct{} // a semaphore of maxAlone
	pruned   Key           // where pruning has got to
}

// Run implements [remote.Backend].
func (b *backend) Run(ctx context.Context, jobs []*remote.Job, finish func([]*remote.Job)) {
	fresh, inDoubt := remote.Sort(jobs)
	now := b.clock.now()
	changes := make([]*Change, 0, len(fresh))
	for _, job := range fresh {
		c := b.decide(job, now)
		if recent, contended := b.losses.contended(c.Steps[0].Key); contended && c.Writes() && b.reserveAlone() {
			go func() {
				defer func() { <-b.alone }()
				b.run(ctx, &Batch{Changes: []*Change{c}, From: now, Contended: true, recent: recent}, finish)
			}()
		} else {
			changes = append(changes, c)
		}
	}
	if len(changes) > 1 && b.reloads.needed() {
		b.run(ctx, b.reload(ctx, &Batch{Changes: changes, From: now}), finish)
	} else if len(changes) > 0 {
		b.run(ctx, &Batch{Changes: changes, From: now}, finish)
		b.reloads.noteGuesses(changes)
	}
	for receipt, jobs := range inDoubt {
		b.resolve(ctx, receipt, jobs)
		finish(jobs)
	}
}

func (b *backend) decide(job *remote.Job, now time.Time) *Change {
	c := &Change{job: job, refill: b.queue.Refill, rule: func(value func(Key) string, now time.Time) []Step {
		return newBook(job, value).apply(now)
	}}
	c.Steps = c.rule(b.cache.value, now)
	return c
}

func (b *backend) reserveAlone() bool {
	select {
	case b.alone <- struct{}{}:
		return true
	default:
		return false
	}
}

// swap passes a batch to the database, and learns the time from it.
func (b *backend) swap(ctx context.Context, batch *Batch) error {
	ctx, cancel := context.WithTimeout(ctx, swapTimeout)
	defer cancel()
	batch.Until = batch.From.Add(b.clock.tolerance())
	sent := time.Now()
	err := b.db.Swap(ctx, batch)
	if err == nil && !batch.Now.IsZero() {
		b.clock.observe(batch.Now, sent, time.Now())
		b.clock.noteDelay(batch.Now.Sub(batch.From))
	}
	return err
}

// run sends a batch and finishes its jobs. If one account may be to blame for an
// error, it halves the batch until that account is alone.
func (b *backend) run(ctx context.Context, batch *Batch, finish func([]*remote.Job)) {
	receipt := b.receipts.In(b.slots.Take())
	batch.Receipt = receiptRecord(receipt, batch.From)
	err := b.swap(ctx, batch)
	conflict, rejected := errors.Is(err, ErrConflict), errors.Is(err, ledger.ErrRejected)
	if err == nil || batch.Certain && !conflict { // in a conflict, the receipt may be what is locked
		b.slots.Free(receipt.Slot)
	}
	culprit := conflict || rejected && !errors.Is(err, ErrSetup)
	if half := len(batch.Changes) / 2; culprit && half > 0 {
		b.run(ctx, &Batch{Changes: batch.Changes[:half], From: batch.From}, finish)
		b.run(ctx, &Batch{Changes: batch.Changes[half:], From: batch.From}, finish)
		return
	}

	jobs := make([]*remote.Job, 0, len(batch.Changes))
	for i, c := range batch.Changes {
		job, own := c.job, c.Steps[0].Key
		if culprit {
			b.losses.isolate(own)
		}
		// Turns are worth it while requests pile up here, and others write too.
		stay := batch.Contended && len(job.Ops) > 1 && b.cache.differs(c)
		switch {
		case conflict:
			job.Err = nil
		case err != nil:
			if job.Err = err; c.Writes() && !rejected && !batch.Certain {
				job.Outcome, job.Receipt, job.Place = remote.InDoubt, receipt, i
			}
		case b.conclude(c):
			b.losses.win(c, stay)
		}
		if job.Outcome == remote.NotApplied && job.Err == nil {
			if pause := b.losses.lose(own, len(job.Ops)); pause > 0 {
				time.AfterFunc(pause, func() { finish([]*remote.Job{job}) })
				continue
			}
		}
		jobs = append(jobs, job)
	}
	finish(jobs)
}

// conclude takes in the database's answer to a change, and reports whether that
// settles its job. Otherwise the job is sent again.
func (b *backend) conclude(c *Change) bool {
	b.cache.learn(c)
	if !c.Applied && (c.Writes() || !b.reread(c)) {
		c.job.Err = nil
		return false
	}
	if c.job.Err == nil {
		c.job.Outcome = remote.Applied
	}
	return true
}

// reread answers a refusal or a read from the values that the database has just
// found, if it still needs no others and writes nothing. So those never wait for an
// account that others keep changing.
func (b *backend) reread(c *Change) bool {
	found := snapshot{}
	for _, s := range c.Steps {
		found[s.Key] = s.Old
	}
	c.Steps = c.rule(found.value, b.clock.now())
	return !c.Writes() && found.missing(c.Steps) == nil
}
