package events

import (
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/internal/tally"
	"github.com/planlimit/planlimit/ledger"
)

// maxWaiting bounds a shard's crossings, which pile up only while the store is down.
// The oldest is then dropped.
const maxWaiting = 256

// A Tracker keeps a limiter's open requests, and the crossings that wait for them.
type Tracker struct {
	store  *tally.Store
	seed   maphash.Seed
	shards [256]shard
	total  atomic.Int64 // of waiting crossings
}

type shard struct {
	sync.Mutex
	open    *Open // the first of a list
	waiting []*Crossing
	sums    []*sum // those being taken
}

// NewTracker returns a tracker that reads quotas and claims events in store.
func NewTracker(store *tally.Store) *Tracker { return &Tracker{store: store, seed: maphash.MakeSeed()} }

func (tr *Tracker) shard(account string) *shard {
	return &tr.shards[maphash.String(tr.seed, account)%uint64(len(tr.shards))]
}

// An Open is a request whose charges may yet be given back.
type Open struct {
	previous, next *Open
	shard          *shard // nil unless it is listed
	account        string
	amounts        []amount
	few            [2]amount
}

type amount struct {
	id      count.ID
	made, n int64 // its Unix second, and how much
}

// Track lists o, or updates it, with what t charges to quotas.
func (tr *Tracker) Track(o *Open, t *tally.Tally) { tr.track(o, t, false) }

// Raise adds to o what an adjustment is about to add to quotas.
func (tr *Tracker) Raise(o *Open, adjustment *tally.Tally) { tr.track(o, adjustment, true) }

func (tr *Tracker) track(o *Open, t *tally.Tally, add bool) {
	sh := tr.shard(t.Account)
	sh.Lock()
	defer sh.Unlock()
	if !add {
		o.account, o.amounts = t.Account, o.few[:0]
	}
	for i := range t.Charges {
		if c := &t.Charges[i]; c.Kind == ledger.Quota && c.Amount > 0 {
			o.amounts = append(o.amounts, amount{count.IDOf(&t.Request, c), t.Now, c.Amount})
		}
	}
	for _, s := range sh.sums {
		s.add(o)
	}
	if o.shard == nil {
		if o.shard, o.next = sh, sh.open; o.next != nil {
			o.next.previous = o
		}
		sh.open = o
	}
}

// Close takes o off the list, if it is on it.
func (o *Open) Close() {
	if o.shard == nil {
		return
	}
	sh := o.shard
	sh.Lock()
	defer sh.Unlock()
	if o.previous == nil {
		sh.open = o.next
	} else {
		o.previous.next = o.next
	}
	if o.next != nil {
		o.next.previous = o.previous
	}
	o.previous, o.next, o.shard = nil, nil, nil
}

// A sum is the most that unsettled requests can have in the quota of a crossing.
type sum struct {
	of *Crossing
	n  int64
}

func (s *sum) add(o *Open) {
	line := &s.of.line
	for _, a := range o.amounts {
		if o.account == line.Account && a.id == count.IDOf(&line.Request, &line.Charges[0]) && a.made < line.Charges[0].End {
			s.n = min(s.n+a.n, ledger.MaxCount)
		}
	}
}

// unsettledDuring returns what the requests that are open at any time during f have
// charged to the quota of x.
func (sh *shard) unsettledDuring(x *Crossing, f func()) int64 {
	s := &sum{of: x}
	sh.Lock()
	for o := sh.open; o != nil; o = o.next {
		s.add(o)
	}
	sh.sums = append(sh.sums, s)
	sh.Unlock()

	f()

	sh.Lock()
	defer sh.Unlock()
	sh.sums = slices.DeleteFunc(sh.sums, func(other *sum) bool { return other == s })
	return s.n
}

// Note keeps x until [Tracker.Check] has sent it, or found it undone.
func (tr *Tracker) Note(x *Crossing) {
	sh := tr.shard(x.line.Account)
	sh.Lock()
	defer sh.Unlock()
	if sh.waiting = append(sh.waiting, x); len(sh.waiting) > maxWaiting {
		sh.waiting = slices.Delete(sh.waiting, 0, 1)
	} else {
		tr.total.Add(1)
	}
}

// Check sends those of an account's crossings that no open request can undo.
func (tr *Tracker) Check(ctx context.Context, account string) {
	if tr.total.Load() == 0 {
		return
	}
	sh := tr.shard(account)
	sh.Lock()
	waiting := slices.DeleteFunc(slices.Clone(sh.waiting), func(x *Crossing) bool { return x.line.Account != account })
	sh.Unlock()

	ctx = context.WithoutCancel(ctx)
	for _, x := range waiting {
		done, storeIsUp := tr.check(ctx, sh, x)
		if !storeIsUp {
			return
		}
		sh.Lock()
		if i := slices.Index(sh.waiting, x); done && i >= 0 {
			sh.waiting = slices.Delete(sh.waiting, i, i+1)
			tr.total.Add(-1)
		}
		sh.Unlock()
	}
}

func (tr *Tracker) check(ctx context.Context, sh *shard, x *Crossing) (done, storeIsUp bool) {
	if tr.store.Clock.Unix() >= x.deadline() {
		return true, true
	}
	var line *tally.Tally
	unsettled := sh.unsettledDuring(x, func() { line, storeIsUp = tr.read(ctx, x) })
	if !storeIsUp {
		return false, false
	}
	if tally.IsFinal(line.Counts[0].End, line.Now) {
		unsettled = 0 // nothing can be given back any more
	}
	if margin := x.margin(line); margin < unsettled {
		return margin < 0, true
	}
	now, monotonic := tr.store.Clock.Read()
	claim := x.claim(now)
	won, err := tr.store.Charge(ctx, claim, monotonic)
	if won {
		x.sent.Store(true)
		x.Send(ctx, x.Kind, line)
	}
	return err == nil, err == nil
}

// read returns x's quota as it now stands in the store.
func (tr *Tracker) read(ctx context.Context, x *Crossing) (line *tally.Tally, ok bool) {
	now, monotonic := tr.store.Clock.Read()
	line = new(tally.Tally)
	line.ResetFor(&x.line, now)
	line.Append(&x.line)
	// Only an adjustment can name a closed period, but a store never gives one up, so
	// in an outage they would pile up.
	quota := &line.Charges[0]
	_, err := tr.store.Charge(ctx, line, monotonic)
	if err == nil && !line.Degraded && line.Counts[0].Start != quota.Start {
		err = tr.store.Adjust(ctx, line)
	}
	return line, err == nil && !line.Degraded
}

// Retract gives back the claims of sent crossings that have since been undone, so
// that their events come again when they are true.
func (tr *Tracker) Retract(ctx context.Context, crossings []*Crossing) {
	ctx = context.WithoutCancel(ctx)
	for _, x := range crossings {
		if !x.sent.Load() {
			continue
		}
		if line, ok := tr.read(ctx, x); ok && x.margin(line) < 0 && x.sent.Swap(false) {
			claim := x.claim(line.Time)
			claim.Charges[0].Amount = -1
			_ = tr.store.Adjust(ctx, claim) // at worst the event stays used up
		}
	}
}
