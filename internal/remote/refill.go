package remote

import "slices"

// Refill brings up to date a job of which nothing has been sent, for a backend that
// has had to wait. It drops the charges whose callers have gone, and adds the ops
// that have come since.
func (s *Store) Refill(job *Job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	job.Ops = slices.DeleteFunc(job.Ops, func(op *Op) bool {
		if !op.gone || op.Adjust {
			return false
		}
		s.answer(op, nil)
		return true
	})
	job.Ops = slices.Concat(job.Ops, job.account.takeOps(maxBatch-len(job.Ops)))
	for _, op := range job.Ops {
		op.job = job
	}
	job.wanted = len(job.Ops)
	job.withdrawn.Store(false)
}
