package failover

import (
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/planlimit/planlimit/internal/memory"
	"github.com/planlimit/planlimit/ledger"
)

// A mirror holds each account's last known usage, and what has been served on
// top of it. It keeps no closed periods.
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

// change runs f on a copy of r that keeps no periods, and returns its counts.
func (m *mirror) change(r *ledger.Request, f func(local *ledger.Request, version uint64)) []ledger.Count {
	local := *r
	local.Charges, local.Counts = slices.Clone(r.Charges), make([]ledger.Count, len(r.Counts))
	for i := range local.Charges {
		local.Charges[i].Keep = 0
	}
	s := m.stripe(r)
	s.Lock()
	defer s.Unlock()
	f(&local, s.version.Add(1)-1)
	return local.Counts
}

func (m *mirror) charge(r *ledger.Request) (admitted bool, err error) {
	report(r, m.change(r, func(local *ledger.Request, _ uint64) {
		admitted, err = m.store.Charge(local, memory.Monotonic())
	}))
	return admitted, err
}

func (m *mirror) adjust(r *ledger.Request) {
	report(r, m.change(r, func(local *ledger.Request, _ uint64) { m.store.Adjust(local) }))
}

// report gives r local counts that send no event, as every replica would send it.
func report(r *ledger.Request, counts []ledger.Count) {
	for i, n := range counts {
		n.FirstOverage = false
		r.Counts[i] = n
	}
}

// remember takes in the counts that the remote store gave r. Answers overtake
// each other, so one may lower a count only if nothing has changed here since it
// was asked for, at the given version.
func (m *mirror) remember(r *ledger.Request, asked uint64) {
	m.change(r, func(local *ledger.Request, version uint64) {
		for i := range local.Charges {
			c := &local.Charges[i]
			c.Amount, c.Start, c.End, c.Expiry = 0, r.Counts[i].Start, r.Counts[i].End, 0
		}
		_, _ = m.store.Charge(local, memory.Monotonic()) // a read cannot fail

		// First take off what has to go, then add what is missing.
		missing := slices.Clone(local.Charges)
		for i := range local.Charges {
			off, on, have, want := &local.Charges[i], &missing[i], &local.Counts[i], &r.Counts[i]
			switch stale := want.Used < have.Used && version != asked && r.Charges[i].Amount >= 0; {
			case stale, want.End < have.End:
			case off.Kind == ledger.Window:
				off.Amount, on.Amount, on.Max = min(0, want.Used-have.Used), max(0, want.Used-have.Used), ledger.Unlimited
			default:
				off.Amount, off.End = -have.Used, have.End
				on.Amount, on.Max, on.MaxOverage = want.Used, want.Used-want.Overage, ledger.Unlimited
			}
		}
		m.store.Adjust(local)
		local.Charges = missing
		_, _ = m.store.Charge(local, memory.Monotonic()) // when full, the account stays unknown
	})
}

// live returns how much of a rolling limit is in use.
func (m *mirror) live(r *ledger.Request) int64 {
	return m.change(r, func(local *ledger.Request, _ uint64) {
		local.Charges[0].Amount = 0
		_, _ = m.store.Charge(local, memory.Monotonic())
	})[0].Used
}
