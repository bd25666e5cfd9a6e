package failover

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

const (
	handOverEvery = 250 * time.Millisecond

	// atOnce is how many accounts are handed over together, and how many counters
	// of each. It is enough to fill a remote store's batches.
	atOnce = 128
)

// An attempt is the hand-over of one account's debt.
type attempt struct {
	done chan struct{}
	err  error
}

// awaitHandOver returns nil once the account owes nothing. The hand-over goes on
// after ctx is done.
func (s *Store) awaitHandOver(ctx context.Context, id accountID) error {
	if !s.debts.owes(id) {
		return nil
	}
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
	s.debts.mu.Lock()
	defer s.debts.mu.Unlock()
	d := s.debts.accounts[id]
	if d == nil {
		return nil
	}
	if d.attempt != nil {
		return d.attempt
	}
	a := &attempt{done: make(chan struct{})}
	if s.work.start(func() {
		defer close(a.done)
		if err := s.handOver(id, d); err != nil {
			a.err = fmt.Errorf("handing over the usage of account %q: %w", id.account, err)
		}
		s.debts.mu.Lock()
		defer s.debts.mu.Unlock()
		d.attempt = nil
	}) {
		d.attempt = a
	}
	return d.attempt
}

// handOver pays an account's debt, if its server answers.
func (s *Store) handOver(id accountID, d *debt) error {
	if err := s.health.probe(id); err != nil {
		return err
	}
	for s.work.ctx.Err() == nil {
		entries := s.debts.next(id, d, atOnce)
		if len(entries) == 0 {
			return nil
		}
		var group errgroup.Group
		for _, e := range entries {
			group.Go(func() error { return s.send(d, e) })
		}
		err := group.Wait()
		if s.health.note(id, err); err != nil {
			return err
		}
	}
	return errClosed
}

// send waits for an entry's outcome without a deadline: a store applies an
// adjustment at most once, so one that is never repeated before it has certainly
// failed is applied exactly once.
func (s *Store) send(d *debt, e *entry) (err error) {
	if r := e.request(s.local); r.Writes() {
		err = s.remote.Adjust(remote.Tracked(s.work.ctx), r)
	}
	if s.debts.sent(d, e, err); errors.Is(err, ledger.ErrPending) {
		return nil
	}
	return err
}

func (s *Store) tidyInBackground() {
	for s.work.rest(handOverEvery) {
		s.health.forgetOld()
		s.handOverAll()
	}
}

// handOverAll pays every debt that it can.
func (s *Store) handOverAll() {
	if s.health.down.Load() {
		return
	}
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, id := range s.debts.owing() {
		if !s.health.down.Load() && s.health.due(id) {
			group.Go(func() error {
				ctx, cancel := context.WithTimeout(s.work.ctx, 2*probeTimeout) // so that one stuck account holds up no other
				defer cancel()
				return s.awaitHandOver(ctx, id)
			})
		}
	}
	if err := group.Wait(); err != nil && s.work.ctx.Err() == nil {
		s.log.Error(s.work.ctx, "planlimit: usage from an outage is still waiting", err)
	}
}
