package remote

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/planlimit/planlimit/ledger"
)

const (
	maxBatch    = 256 // ops
	worthABatch = 16  // accounts, which cost a server more than a batch by itself does
	retryAfter  = 100 * time.Millisecond
)

// workers returns how many should be running. A further one spares requests the wait
// for a batch to come back. But on a congested server its small batches would take the
// time of everybody's. The caller holds s.mu.
func (s *Store) workers() int {
	if len(s.ready) < worthABatch && s.Congested != nil && s.Congested() {
		return 1
	}
	return s.Workers
}

// makeReady queues a for the next batch. The caller holds s.mu.
func (s *Store) makeReady(a *account) {
	s.ready = append(s.ready, a)
	if s.running < s.workers() {
		s.running++
		go s.work()
	}
}

// work sends batches until nothing is ready. There is no timer to fill them:
// a batch is whatever arrived while the last one was away.
func (s *Store) work() {
	for jobs := s.take(); len(jobs) > 0; jobs = s.take() {
		successor := time.AfterFunc(s.SlowAfter, s.work)
		s.backend.Run(s.ctx, jobs, s.finish)
		if !successor.Stop() {
			return
		}
		runtime.Gosched() // lets the callers just answered join the next batch
	}
}

// take returns the next batch or, if there is none for it, ends the worker.
func (s *Store) take() []*Job {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running > s.workers() {
		s.running--
		return nil
	}
	var (
		jobs        []*Job
		fresh       = make([]Job, min(len(s.ready), maxBatch))
		now         = time.Now()
		taken, size int
	)
	for ; taken < len(s.ready) && size < maxBatch; taken++ {
		switch a := s.ready[taken]; {
		case s.ctx.Err() != nil:
			s.dismiss(a)
		case a.job != nil:
			a.job.Err = nil
			jobs, size = append(jobs, a.job), size+len(a.job.Ops)
		case len(a.waiting) == 0:
			s.remove(a)
		default:
			job := &fresh[len(jobs)]
			job.Limiter, job.Account, job.account, job.made = a.id.limiter, a.id.account, a, now
			job.Ops = a.takeOps(maxBatch - size)
			a.job, job.wanted = job, len(job.Ops)
			for _, op := range job.Ops {
				op.job = job
			}
			jobs, size = append(jobs, job), size+len(job.Ops)
		}
	}
	s.ready = slices.Delete(s.ready, 0, taken)
	if len(jobs) == 0 {
		s.running--
	}
	return jobs
}

// takeOps returns up to n waiting ops, as a rule the oldest.
//
// Once a steady stream has fallen behind, its oldest ops are always about to time
// out, and would be applied only to be given back. So then the newest charges go
// first. Adjustments keep their order.
func (a *account) takeOps(n int) (ops []*Op) {
	older := len(a.waiting) - n
	if a.behind && older > 0 && !slices.ContainsFunc(a.waiting[older:], func(op *Op) bool { return op.Adjust }) {
		ops, a.waiting = a.waiting[older:], a.waiting[:older:older]
	} else {
		n = min(n, len(a.waiting))
		ops, a.waiting = a.waiting[:n:n], a.waiting[n:]
	}
	a.behind = false
	return ops
}

func (s *Store) remove(a *account) {
	delete(s.accounts, a.id)
	s.noteDrained()
}

// unknownFate marks err so that nobody repeats an adjustment that may have counted.
func unknownFate(op *Op, err error) error {
	if op.Adjust {
		return fmt.Errorf("%w: %w", ledger.ErrPending, err)
	}
	return err
}

// finish takes the outcomes of jobs, and schedules what is left of their accounts.
func (s *Store) finish(jobs []*Job) {
	var backingOff []*account
	var lost []error
	s.mu.Lock()
	for _, job := range jobs {
		a := job.account
		s.lastErr, a.err = job.Err, job.Err
		if job.Outcome == InDoubt {
			job.Withdraw()
			job.doubted = true
		} else {
			lost = append(lost, s.conclude(job)...)
			a.job = nil
		}
		if errors.Is(job.Err, ErrSetup) {
			s.rejectWaiting(a)
		}
		if a.failures++; job.Err == nil {
			a.failures = 0
		}
		switch {
		case a.job == nil && len(a.waiting) == 0:
			s.remove(a)
		case a.failures > 1:
			backingOff = append(backingOff, a)
		default:
			s.makeReady(a)
		}
	}
	s.mu.Unlock()

	for _, err := range lost {
		s.log.Error(s.ctx, "planlimit: an adjustment was lost", err)
	}
	if len(backingOff) > 0 {
		time.AfterFunc(retryAfter, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			for _, a := range backingOff {
				s.makeReady(a)
			}
		})
	}
}

var errForgotten = errors.New("the server was away for too long to tell whether it had been applied")

// conclude answers or requeues the ops of a job whose outcome is certain. It
// returns the failures of adjustments that nobody is waiting for.
func (s *Store) conclude(job *Job) (lost []error) {
	a := job.account
	retry := !errors.Is(job.Err, ledger.ErrRejected) || errors.Is(job.Err, ErrSetup)
	var again []*Op
	for _, op := range job.Ops {
		a.behind = a.behind || op.gone && !op.Adjust
		var err error
		switch {
		case job.Outcome == Applied && op.gone && !op.Adjust && op.Err == nil && op.Admitted && op.Writes():
			again = append(again, reverse(op))
			continue
		case job.Outcome == Applied:
			err = op.Err
		case op.Adjust && time.Since(job.made) > AdjustTTL-time.Hour:
			err = unknownFate(op, errForgotten)
		case op.Adjust && retry && (!op.tracked || job.doubted || job.Err == nil), !op.gone && job.Err == nil:
			again = append(again, op)
			continue
		case job.doubted && job.Err != nil: // rejected, so the doubt will never be settled
			err = unknownFate(op, job.Err)
		default:
			err = job.Err
		}
		if op.Adjust {
			s.refusals.forget(a.id)
			if op.gone && !op.tracked && err != nil {
				lost = append(lost, fmt.Errorf("account %q, charges %+v: %w", op.Account, op.Charges, err))
			}
		}
		s.answer(op, err)
	}
	for _, op := range again {
		op.job, op.Err = nil, nil
	}
	if len(again) > 0 {
		a.waiting = append(again, a.waiting...)
	}
	return lost
}

// rejectWaiting gives a's error to its waiting charges, which would otherwise
// time out behind a job in doubt, and so look like an outage.
func (s *Store) rejectWaiting(a *account) {
	a.waiting = slices.DeleteFunc(a.waiting, func(op *Op) bool {
		if op.Adjust {
			return false
		}
		s.answer(op, a.err)
		return true
	})
}

// answer ends op, which its caller may then reuse.
func (s *Store) answer(op *Op, err error) {
	s.ops--
	op.Err = err
	op.done <- struct{}{}
}

// reverse turns a charge that was admitted too late into the adjustment that
// gives it back.
func reverse(op *Op) *Op {
	op.Adjust = true
	for i := range op.Charges {
		op.Charges[i] = op.Charges[i].Undo(&op.Counts[i])
	}
	return op
}
