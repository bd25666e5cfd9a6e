package failover

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/planlimit/planlimit/ledger"
)

// An attempt is the hand-over of one account's debt.
type attempt struct {
	done chan struct{}
	err  error
}

// awaitHandOver returns nil once the account owes nothing. The hand-over goes on
// after ctx is done.
func (s *Store) awaitHandOver(ctx context.Context, id accountID) error {
	a := s.startHandOver(id)
	if a == nil {
		return nil
	}
	select {
	case <-a.done:
		return a.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// startHandOver returns the account's attempt, or nil if there is no call for one.
func (s *Store) startHandOver(id accountID) *attempt {
	ds := &s.debts
	ds.mu.Lock()
	defer ds.mu.Unlock()
	d := ds.accounts[id]
	if d == nil || ds.stopped {
		return nil
	}
	if d.attempt == nil {
		a := &attempt{done: make(chan struct{})}
		d.attempt = a
		s.work.Go(func() {
			defer close(a.done)
			a.err = s.handOver(id)
			ds.mu.Lock()
			defer ds.mu.Unlock()
			d.attempt = nil
		})
	}
	return d.attempt
}

// handOver pays an account's debt, entry by entry. Each waits for its outcome
// without a deadline: a store applies an adjustment at most once, so one that is
// never repeated before it has certainly failed is applied exactly once.
func (s *Store) handOver(id accountID) error {
	for e := s.debts.next(id, false); e != nil; e = s.debts.next(id, true) {
		if err := s.ctx.Err(); err != nil {
			return err
		}
		r := e.request(id)
		if c := &r.Charges[0]; c.Kind == ledger.Window && c.Amount > 0 {
			c.Amount = min(c.Amount, s.local.live(r))
		}
		if !r.Writes() {
			continue
		}
		switch err := s.remote.Adjust(s.ctx, r); {
		case errors.Is(err, ledger.ErrPending):
			s.debts.mu.Lock()
			s.debts.unconfirmed = e.appendLost(s.debts.unconfirmed, id)
			s.debts.mu.Unlock()
		case err != nil:
			s.debts.unpaid(id)
			return fmt.Errorf("handing over the usage of account %q: %w", id.account, err)
		}
	}
	return nil
}

func (s *Store) handOverInBackground() {
	for s.rest() {
		s.handOverAll()
	}
}

// rest waits a moment, and reports whether the store is still open.
func (s *Store) rest() bool {
	select {
	case <-s.ctx.Done():
		return false
	case <-time.After(250 * time.Millisecond):
		return true
	}
}

// handOverAll pays every debt, if the remote store answers.
func (s *Store) handOverAll() {
	if account, owed := s.debts.anyAccount(); !owed || s.probe(s.ctx, account) != nil {
		return
	}
	var group errgroup.Group
	group.SetLimit(128) // enough to fill a remote store's batches
	for _, id := range s.debts.owing() {
		group.Go(func() error { return s.awaitHandOver(s.ctx, id) })
	}
	if err := group.Wait(); err != nil && s.ctx.Err() == nil {
		s.log.Error(s.ctx, "planlimit: usage from an outage is still waiting", err)
	}
}
