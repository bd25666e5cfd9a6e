package failover

import (
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/internal/memory"
	"github.com/planlimit/planlimit/ledger"
)

// A mirror holds each account's last known usage, and what has been served on
// top of it.
type mirror struct {
	store   *memory.Store
	seed    maphash.Seed
	stripes [4096]stripe
}

// A stripe orders the changes to some accounts, and counts them.
type stripe struct {
	sync.Mutex
	version atomic.Uint64
}

func newMirror(maxAccounts int) *mirror {
	return &mirror{store: memory.New(maxAccounts), seed: maphash.MakeSeed()}
}

func (m *mirror) stripe(r *ledger.Request) *stripe {
	return &m.stripes[maphash.String(m.seed, r.Account)%uint64(len(m.stripes))]
}

func (m *mirror) version(r *ledger.Request) uint64 { return m.stripe(r).version.Load() }

// learn takes in the counts that the remote store gave r. Answers overtake each
// other, so one is stale if anything has changed here since the given version.
func (m *mirror) learn(r *ledger.Request, asked uint64) {
	s := m.stripe(r)
	s.Lock()
	defer s.Unlock()
	m.store.Learn(r, s.version.Add(1)-1 != asked)
}

func (m *mirror) charge(r *ledger.Request) (admitted bool, err error) {
	m.apply(r, func(local *ledger.Request) { admitted, err = m.store.Charge(local, memory.Monotonic()) })
	return admitted, err
}

func (m *mirror) adjust(r *ledger.Request) { m.apply(r, m.store.Adjust) }

// apply runs change on r in the mirror's terms, and gives r the counts.
//
// An Expiry means something only to the store that gave it, so the mirror's go out
// negated. One of the remote store's stands here for the oldest amount.
func (m *mirror) apply(r *ledger.Request, change func(local *ledger.Request)) {
	local := *r
	local.Charges = slices.Clone(r.Charges)
	for i := range local.Charges {
		c := &local.Charges[i]
		c.Keep, c.Expiry, c.Required = min(c.Keep, count.LearnedKeep), max(0, -c.Expiry), false
	}
	s := m.stripe(r)
	s.Lock()
	defer s.Unlock()
	s.version.Add(1)
	change(&local)
	for i := range r.Counts {
		r.Counts[i].Expiry, r.Counts[i].FirstOverage = -r.Counts[i].Expiry, false
	}
}

// inUse returns what is in use of the window that r's only charge is for.
func (m *mirror) inUse(r *ledger.Request) int64 {
	read := *r
	read.Charges, read.Counts = []ledger.Charge{r.Charges[0]}, make([]ledger.Count, 1)
	read.Charges[0].Amount = 0
	_, _ = m.store.Charge(&read, memory.Monotonic()) // a read cannot fail
	return read.Counts[0].Used
}

// now returns the time by which the mirror expires what r has charged.
func now(r *ledger.Request) int64 {
	if r.Clock != nil {
		return r.Clock.Now().UnixNano()
	}
	return memory.Monotonic()
}

// forRemote returns c as the remote store can take it, if it takes back an amount
// that was counted in process. What is live of a window has been handed over, under
// an expiry that nobody kept. A hold has not, and an expired amount is gone.
func forRemote(r *ledger.Request, c ledger.Charge) ledger.Charge {
	if c.Expiry < 0 {
		if c.Amount < 0 && (c.Kind == ledger.Hold || -c.Expiry <= now(r)) {
			c.Amount = 0
		}
		c.Expiry = 0
	}
	return c
}
