package memory

import (
	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/ledger"
)

// Learn is [count.Learn] for r's account. A full store does not learn of a new one.
func (s *Store) Learn(r *ledger.Request, stale bool) {
	monotonic := Monotonic()
	if s.sweepIsDue(r) {
		s.sweep(r, monotonic)
	}
	sh, hash := s.locate(r.Account)
	sh.Lock()
	defer sh.Unlock()

	found := sh.find(hash, r.Limiter, r.Account)
	isNew := found == nil
	if isNew {
		found = &slot{account: s.newAccount(sh, r.Limiter)}
	}
	a := found.account
	count.Learn(a, r, sh.now(r.Clock, monotonic), stale)
	found.rehint()
	if a.shape.clock != r.Clock {
		a.setClock(r.Clock)
	}
	if isNew && !a.empty() && s.accounts.Load() < s.capacity(r) {
		s.accounts.Add(1)
		a.setID(r.Account)
		sh.insert(hash, *found)
	}
}
