package remote

import (
	"errors"
	"time"
)

const (
	drainWait = 4500 * time.Millisecond
	stopWait  = 500 * time.Millisecond
)

// Close refuses new requests and finishes those under way, for up to five
// seconds. Its error holds a [*ledger.LostError] with what is left.
func (s *Store) Close() error {
	s.mu.Lock()
	if s.drained != nil {
		s.mu.Unlock()
		return nil
	}
	s.drained = make(chan struct{})
	s.noteDrained()
	s.mu.Unlock()

	await(time.After(drainWait), s.drained)
	s.mu.Lock()
	cause := s.lastErr
	s.cancel()
	s.mu.Unlock()

	// An attempt that is cut short may yet prove that it was never sent.
	await(time.After(stopWait), s.drained, s.pruned)

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.accounts {
		s.noteLosses(a)
	}
	if err := s.losses.Err(); err != nil {
		return errors.Join(err, cause)
	}
	return nil
}

// await waits until all of the channels are closed, or until the timeout.
func await(timeout <-chan time.Time, channels ...chan struct{}) {
	for _, done := range channels {
		select {
		case <-done:
		case <-timeout:
			return
		}
	}
}

// noteDrained tells Close when no work is left. No account is added after Close.
func (s *Store) noteDrained() {
	if s.drained != nil && len(s.accounts) == 0 {
		close(s.drained)
	}
}

// dismiss answers what is left of a's work after Close has given up on it.
func (s *Store) dismiss(a *account) {
	s.noteLosses(a)
	if a.job != nil {
		for _, op := range a.job.Ops {
			s.answer(op, unknownFate(op, errClosed))
		}
	}
	for _, op := range a.waiting {
		s.answer(op, errClosed)
	}
	s.remove(a)
}

// noteLosses records what a's quotas lack if none of its work goes any further.
func (s *Store) noteLosses(a *account) {
	for _, op := range a.waiting {
		if op.Adjust && !op.tracked {
			s.losses.Unsent.Add(&op.Request, 1)
		}
	}
	if a.job == nil {
		return
	}
	a.job.Withdraw()
	for _, op := range a.job.Ops {
		if !op.Adjust {
			s.losses.Unconfirmed.Add(&op.Request, -1)
		} else if !op.tracked {
			s.losses.Unconfirmed.Add(&op.Request, 1)
		}
	}
}
