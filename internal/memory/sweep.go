package memory

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/ledger"
)

const (
	// sweepStep bounds the accounts and counters that one request looks at.
	sweepStep = 256

	// Passes are a second apart, and a second more for every so many accounts,
	// so sweeping takes a fixed small share of the processor.
	accountsPerSecond = 50_000
)

// A sweeper gives back expired state. Once a pass over the store is due, each
// request takes one bounded step of it until it is done.
type sweeper struct {
	// No pass is due from restFrom to restUntil, in Unix seconds, unless the
	// store grows past restBelow accounts.
	restFrom, restUntil, restBelow atomic.Int64

	sync.Mutex
	shard, slot int
}

func (s *Store) sweeperFor(r *ledger.Request) *sweeper {
	if r.Clock == nil {
		return &s.sweepers[0]
	}
	return &s.sweepers[1]
}

func (s *Store) sweepIsDue(r *ledger.Request) bool {
	w := s.sweeperFor(r)
	return r.Now >= w.restUntil.Load() || r.Now < w.restFrom.Load() || s.accounts.Load() > w.restBelow.Load()
}

// sweep takes one step, over the accounts that are on r's clock.
func (s *Store) sweep(r *ledger.Request, monotonic int64) {
	w := s.sweeperFor(r)
	if !w.TryLock() {
		return
	}
	defer w.Unlock()
	at := instant{clock: r.Clock, calendar: r.Now, rolling: monotonic}
	if r.Clock != nil {
		at.rolling = r.Clock.Now().UnixNano()
	}
	for budget := sweepStep; w.shard < shardCount; w.shard, w.slot = w.shard+1, 0 {
		if budget = s.sweepShard(w, at, budget); budget <= 0 {
			return
		}
	}
	w.shard = 0
	accounts := s.accounts.Load()
	w.restFrom.Store(r.Now - int64(ledger.MaxSkew/time.Second))
	w.restUntil.Store(r.Now + 1 + accounts/accountsPerSecond)
	w.restBelow.Store(2*accounts + accountsPerSecond)
}

// An instant is the time of a sweep.
type instant struct {
	clock    ledger.Clock
	calendar int64 // Unix seconds
	rolling  int64 // nanoseconds on the store's clock
}

// sweepShard returns what is left of budget, which is positive only if it has
// finished the shard.
func (s *Store) sweepShard(w *sweeper, at instant, budget int) int {
	sh := &s.shards[w.shard]
	sh.Lock()
	defer sh.Unlock()
	if at.clock == nil {
		sh.now(nil, at.rolling)
	}
	for w.slot < len(sh.slots) && budget > 0 {
		a := &sh.slots[w.slot]
		if a.account == nil {
			w.slot++
			continue
		}
		budget--
		if a.shape.clock == at.clock {
			looked, again := a.expire(at)
			a.rehint()
			if budget -= looked; again {
				continue
			}
			if a.empty() {
				sh.remove(w.slot) // which may move another account into the slot
				s.accounts.Add(-1)
				continue
			}
		}
		w.slot++
	}
	if budget > 0 {
		sh.shrink()
	}
	return budget
}

// expire drops what has expired. Of an account with many keys it looks at a
// random sample, and reports whether that was stale enough to look again.
func (a *account) expire(at instant) (looked int, again bool) {
	a.log.Expire(at.rolling)
	for i := range a.quotas {
		at.expire(&a.quotas[i])
	}
	more := a.more
	if more == nil {
		return 0, false
	}
	for i := range more.closed {
		more.closed[i].expire(at)
	}
	before := len(more.counters)
	for id, c := range more.counters {
		c.log.Expire(at.rolling)
		at.expire(&c.open)
		c.closed.expire(at)
		if c.holds.Expire(at.rolling); c.empty() {
			delete(more.counters, id)
			if i := slices.Index(more.busy[:], c); i >= 0 {
				more.busy[i] = nil
			}
		}
		if looked++; looked == sweepStep/4 {
			break
		}
	}
	if len(more.counters) == 0 {
		more.counters = nil
		if more.id == "" && !slices.ContainsFunc(more.closed[:], func(h history) bool { return len(h) > 0 }) {
			a.more = nil
		}
	}
	return looked, looked < before && before-len(more.counters) > looked/4
}

func (at instant) expire(q *count.Quota) {
	if !q.Empty() && q.Expiry() <= at.calendar {
		*q = count.Quota{}
	}
}

func (h *history) expire(at instant) {
	*h = slices.DeleteFunc(*h, func(q count.Quota) bool { return q.Expiry() <= at.calendar })
}
