package sqlstore

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/planlimit/planlimit/internal/remote"
)

const (
	giveUpAfter = 2 * time.Second

	// How long to wait for an account that another transaction holds: in a whole
	// batch, while looking for that account, and for it alone.
	batchPatience  = 50 * time.Millisecond
	searchPatience = time.Millisecond
	alonePatience  = time.Second

	// maxSuspects is how many locked or bad accounts one batch looks for, and how
	// many connections may wait for such accounts at once.
	maxSuspects = 8
)

// Run implements [remote.Backend].
func (b *backend) Run(ctx context.Context, jobs []*remote.Job, finish func([]*remote.Job)) {
	ctx, cancel := context.WithTimeout(ctx, giveUpAfter)
	defer cancel()

	fresh, inDoubt := remote.Sort(jobs)
	if len(fresh) > 0 {
		b.runApart(ctx, fresh, finish)
	}
	for receipt, jobs := range inDoubt {
		outcome, err := b.resolve(ctx, receipt)
		for _, job := range jobs {
			job.Outcome, job.Err = outcome, err
		}
		finish(jobs)
	}
}

// runApart runs jobs in one transaction. If a statement fails, it halves them
// until it has found the accounts that are locked or bad, so that they fail alone.
func (b *backend) runApart(ctx context.Context, jobs []*remote.Job, finish func([]*remote.Job)) {
	var suspects []*remote.Job
	var try func(jobs []*remote.Job, patience time.Duration)
	try = func(jobs []*remote.Job, patience time.Duration) {
		switch err := b.transact(ctx, jobs, patience); {
		case err == nil:
			finish(jobs)
		case len(suspects) >= maxSuspects:
			finish(jobs) // to be sent again, since most may be innocent
		case len(jobs) == 1:
			suspects = append(suspects, jobs[0])
		default:
			try(jobs[:len(jobs)/2], searchPatience)
			try(jobs[len(jobs)/2:], searchPatience)
		}
	}
	try(jobs, batchPatience)

	var alone sync.WaitGroup
	for job := range slices.Chunk(suspects, 1) {
		alone.Go(func() {
			b.waitingAlone <- struct{}{}
			defer func() { <-b.waitingAlone }()
			finish(failed(job, b.transact(ctx, job, alonePatience)))
		})
	}
	alone.Wait()
}

// failed gives jobs the error err, unless it is nil.
func failed(jobs []*remote.Job, err error) []*remote.Job {
	for _, job := range jobs {
		if err != nil {
			job.Err = err
		}
	}
	return jobs
}

// transact runs jobs in one transaction and sets their outcomes. It returns an
// error instead if a statement failed, which one account may be to blame for.
func (b *backend) transact(ctx context.Context, jobs []*remote.Job, patience time.Duration) error {
	tx, err := b.begin(ctx, b.db)
	if err != nil {
		failed(jobs, err)
		return nil
	}
	defer func() { _ = tx.Rollback() }()

	var books []*book
	for _, job := range jobs {
		if job.Err = nil; !job.Withdrawn() {
			books = append(books, newBook(job))
		}
	}
	if len(books) == 0 {
		return nil
	}
	now, err := b.lockAndLoad(ctx, tx, books, patience)
	if err != nil {
		return err
	}

	var out changes
	var applied []*remote.Job
	clocks := remote.Clocks{}
	for _, book := range books {
		if job := book.job; !job.Withdrawn() {
			if job.Err = book.apply(now, clocks, &out); job.Err == nil {
				applied = append(applied, job)
			}
		}
	}
	outcome, receipt := remote.Applied, remote.Receipt{}
	var commitErr error
	if out.counts {
		receipt = b.receipts.Next()
		out.saveReceipt(receipt, now)
		if err := b.write(ctx, tx, &out); err != nil {
			return err // without reusing the receipt, which may be locked
		}
		if commitErr = tx.Commit(); commitErr != nil {
			outcome = remote.InDoubt
		} else {
			b.receipts.Reuse(receipt)
		}
	}
	for _, job := range applied {
		job.Outcome, job.Receipt, job.Err = outcome, receipt, commitErr
	}
	return nil
}

// changes are what a transaction has to write.
type changes struct {
	saved, removed []line
	counts         bool // whether any of it alters a counter
}

// save rounds expires up to a minute, so that its index seldom changes.
func (c *changes) save(key rowKey, state string, expires int64) {
	c.saved, c.counts = append(c.saved, line{key, state, (expires/60 + 1) * 60}), true
}

func (b *backend) write(ctx context.Context, tx transaction, out *changes) error {
	_, err := tx.ExecContext(ctx, b.save, b.args(out.saved, true)...)
	if err == nil && out.removed != nil {
		_, err = tx.ExecContext(ctx, b.remove, b.args(out.removed, false)...)
	}
	return err
}
