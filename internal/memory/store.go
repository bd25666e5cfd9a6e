// Package memory is the engine of planlimit.MemoryStore.
package memory

import (
	"context"
	"fmt"
	"hash/maphash"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/ledger"
)

// There are enough shards that growing one, even at millions of accounts, holds
// up a request for well under a millisecond.
const shardCount = 256

// A Store keeps accounts in sharded tables, and has no goroutine of its own.
type Store struct {
	shards      [shardCount]shard // first, so that each starts a cache line
	seed        maphash.Seed
	maxAccounts int64
	shapes      sync.Map
	sweepers    [2]sweeper // for the real clock, and for replaced ones
	accounts    atomic.Int64
}

// A shard takes two cache lines: one that every request writes, and one that
// processors can share until accounts come or go.
type shard struct {
	sync.Mutex
	latest int64 // the latest monotonic time that the shard was used at
	_      [48]byte

	table
	shape *shape // of the account added last: a good guess for the next
}

// New returns a store that holds at most maxAccounts accounts.
func New(maxAccounts int) *Store {
	return &Store{seed: maphash.MakeSeed(), maxAccounts: int64(maxAccounts)}
}

var (
	epoch     = time.Now()
	epochUnix = epoch.UnixNano()
)

// Monotonic returns nanoseconds on the store's clock, which starts at Unix time
// and never steps. It costs half of what [time.Now] does.
func Monotonic() int64 { return epochUnix + int64(time.Since(epoch)) }

// MonotonicAt converts a reading of [time.Now] to the store's clock.
func MonotonicAt(t time.Time) int64 { return epochUnix + int64(t.Sub(epoch)) }

func (s *Store) locate(account string) (*shard, uint32) {
	hash := maphash.String(s.seed, account)
	return &s.shards[hash%shardCount], uint32(hash>>32) | 1
}

// now returns the time for a request that holds the shard's lock. A reading
// taken before the lock may have been overtaken, which must not look like a
// clock stepping back.
func (sh *shard) now(clock ledger.Clock, monotonic int64) int64 {
	if clock != nil {
		return clock.Now().UnixNano()
	}
	sh.latest = max(sh.latest, monotonic)
	return sh.latest
}

// Charge is the method of planlimit.Store, given a fresh reading of [Monotonic].
func (s *Store) Charge(r *ledger.Request, monotonic int64) (bool, error) {
	if s.sweepIsDue(r) {
		s.sweep(r, monotonic)
	}
	admitted, stored := s.apply(r, monotonic, charge)
	if !stored {
		s.sweep(r, monotonic)
		admitted, stored = s.apply(r, monotonic, charge)
	}
	if !stored {
		return false, fmt.Errorf("the memory store is full at %d accounts: raise WithMaxAccounts", s.capacity(r))
	}
	return admitted, nil
}

// capacity returns how many accounts the store may hold once r's is added. Anybody
// can make anonymous ones, so the last quarter is not for them.
func (s *Store) capacity(r *ledger.Request) int64 {
	if r.Anonymous {
		return max(1, s.maxAccounts-(s.maxAccounts+3)/4)
	}
	return s.maxAccounts
}

// Erase is the method of planlimit.Store.
func (s *Store) Erase(limiter, account string) {
	sh, hash := s.locate(account)
	sh.Lock()
	defer sh.Unlock()
	if i := sh.index(hash, limiter, account); i >= 0 {
		sh.remove(i)
		s.accounts.Add(-1)
	}
}

// Adjust is the method of planlimit.Store. It may exceed the cap on accounts.
func (s *Store) Adjust(r *ledger.Request) { s.apply(r, Monotonic(), adjust) }

// Learn is [count.Learn] for r's account. A full store does not learn of a new one.
func (s *Store) Learn(r *ledger.Request, stale bool) {
	monotonic, op := Monotonic(), learn
	if stale {
		op = learnStale
	}
	if s.sweepIsDue(r) {
		s.sweep(r, monotonic)
	}
	s.apply(r, monotonic, op)
}

type operation uint8

const (
	charge operation = iota
	adjust
	learn
	learnStale
)

func (s *Store) apply(r *ledger.Request, monotonic int64, op operation) (admitted, stored bool) {
	sh, hash := s.locate(r.Account)
	sh.Lock()
	defer sh.Unlock()

	found := sh.find(hash, r.Limiter, r.Account)
	isNew := found == nil
	if isNew {
		found = &slot{account: s.newAccount(sh, r.Limiter)}
	}
	a := found.account
	switch now := sh.now(r.Clock, monotonic); op {
	case charge:
		if admitted = count.Charge(a, r, now); !admitted {
			return false, true
		}
	case adjust:
		count.Adjust(a, r, now)
	default:
		count.Learn(a, r, now, op == learnStale)
	}
	found.rehint()
	if a.shape.clock != r.Clock && (op >= learn || r.Writes()) {
		a.setClock(r.Clock)
	}
	if isNew && !a.empty() {
		if s.accounts.Add(1) > s.capacity(r) && op != adjust {
			s.accounts.Add(-1)
			return false, false
		}
		a.setID(r.Account)
		sh.insert(hash, *found)
		sh.shape = a.shape
	}
	return admitted, true
}

func (s *Store) newAccount(sh *shard, limiter string) *account {
	if sh.shape == nil || sh.shape.limiter != limiter {
		sh.shape = shape{limiter: limiter, known: &s.shapes}.intern()
	}
	return &account{shape: sh.shape}
}

// Periods is the method of planlimit.Store. It locks for one account at a time.
func (s *Store) Periods(ctx context.Context, q ledger.Query) iter.Seq2[ledger.Period, error] {
	return func(yield func(ledger.Period, error) bool) {
		var periods []ledger.Period
		for sh, a := range s.accountsOf(&q) {
			if err := ctx.Err(); err != nil {
				yield(ledger.Period{}, err)
				return
			}
			periods = periods[:0]
			sh.Lock()
			if a.shape.limiter == q.Limiter {
				periods = a.appendPeriods(periods, &q)
			}
			sh.Unlock()
			for _, p := range periods {
				if !yield(p, nil) {
					return
				}
			}
		}
	}
}

// accountsOf yields at least the accounts that q asks for, holding no lock.
func (s *Store) accountsOf(q *ledger.Query) iter.Seq2[*shard, *account] {
	return func(yield func(*shard, *account) bool) {
		if q.Account != "" {
			sh, hash := s.locate(q.Account)
			var a *account
			sh.Lock()
			if found := sh.find(hash, q.Limiter, q.Account); found != nil {
				a = found.account
			}
			sh.Unlock()
			if a != nil {
				yield(sh, a)
			}
			return
		}
		var slots []slot
		for i := range s.shards {
			sh := &s.shards[i]
			sh.Lock()
			slots = append(slots[:0], sh.slots...)
			sh.Unlock()
			for _, slot := range slots {
				if slot.account != nil && !yield(sh, slot.account) {
					return
				}
			}
		}
	}
}
