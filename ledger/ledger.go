// Package ledger holds the values that pass between a limiter and its store.
// Only those who write a store need it; the rules are on planlimit.Store.
//
// One idea covers every limit: a counter is a list of amounts that expire. A
// charge to a rolling limit expires one window from now, and a charge to a
// quota at the end of its period. Stores know nothing of plans or calendars.
package ledger

import (
	"errors"
	"math"
	"slices"
	"time"
)

const (
	// Unlimited is the Max or MaxOverage that refuses nothing.
	Unlimited int64 = math.MaxInt64

	// MaxCount is the largest finite amount. Counters are exact up to it and
	// stop there.
	MaxCount int64 = 1 << 53

	// MaxSkew is how far a limiter's clock may be from its store's. A store
	// keeps every period at least this long past its end, so that a late
	// replica cannot open it afresh.
	MaxSkew = 5 * time.Minute
)

var (
	// ErrPending marks an adjustment that the store has not confirmed in time
	// but goes on trying to apply. To repeat it would count it twice.
	ErrPending = errors.New("adjustment queued but not yet confirmed")

	// ErrRejected marks a request that a working store will not take, such as
	// one for an account stored in an unknown format. It is not an outage.
	ErrRejected = errors.New("rejected by the store")
)

// A Key is the digest of an API key. The zero Key stands for the account itself.
type Key [16]byte

// A Clock replaces a store's own. It is comparable and safe for concurrent use.
type Clock interface {
	Now() time.Time
}

// A Request is a set of charges to one account. A counter is identified by
// Limiter, Account, the charge's Name and [Request.KeyOf] the charge; no two
// charges of a request name the same counter and period.
type Request struct {
	Limiter string // the limiter's name: printable ASCII without braces, perhaps empty
	Account string // 1 to 256 bytes of UTF-8 without control characters
	Key     Key    // the key that PerKey charges count against

	// Now is the limiter's time in Unix seconds. It decides whether a stored
	// period has ended.
	Now int64

	// Clock, unless nil, times rolling limits in place of the store's clock.
	// It must never expire what was written under another clock.
	Clock Clock

	Charges []Charge
	Counts  []Count // as long as Charges; the store overwrites every element
}

// KeyOf returns the key that c counts against.
func (r *Request) KeyOf(c *Charge) Key {
	if c.PerKey {
		return r.Key
	}
	return Key{}
}

// Writes reports whether r has a charge with an amount, rather than only reading.
func (r *Request) Writes() bool {
	return slices.ContainsFunc(r.Charges, func(c Charge) bool { return c.Amount != 0 })
}

// A Charge is an amount to count against one limit.
type Charge struct {
	Name   string // letters, digits and "._-:"
	PerKey bool

	// Amount is what to count. Zero always fits and writes nothing, which is
	// how usage is read. Only adjustments are negative.
	Amount int64

	// Max is how much the limit includes, measured against used less overage.
	// Up to MaxOverage more is admitted and recorded as overage (quotas only).
	Max, MaxOverage int64

	// Window is the length of a rolling limit, and zero for a quota.
	Window time.Duration

	// Expiry, in a negative adjustment to a rolling limit, is the [Count.Expiry]
	// of the charge to take back. Zero takes from the oldest charges.
	Expiry int64

	// Start and End bound a quota's period, in Unix seconds. The period stays
	// in statements for Keep seconds after its end.
	Start, End, Keep int64

	// OverageFloor is the level below which a negative adjustment to a quota does
	// not reduce overage, as [Charge.Undo] sets it.
	OverageFloor int64
}

// Undo returns the adjustment that gives back c, which was admitted with the
// count n.
//
// Giving back reduces overage first, but not the overage from before a charge
// that was included: else, after an upgrade, refused calls could wear it away.
func (c *Charge) Undo(n *Count) Charge {
	undo := *c
	undo.Amount, undo.Start, undo.End, undo.Expiry = -c.Amount, n.Start, n.End, n.Expiry
	if n.NewOverage < max(c.Amount, 1) {
		undo.OverageFloor = n.Overage - n.NewOverage
	}
	return undo
}

// Rolling reports whether c is for a rolling limit rather than a quota.
func (c *Charge) Rolling() bool { return c.Window > 0 }

// A Count is the state of a counter after a request.
type Count struct {
	Refused bool  // this charge did not fit
	Used    int64 // overage included

	// Reset is, for a rolling limit, the time until the oldest amount expires
	// or, if Refused, until the charge would fit.
	Reset time.Duration

	// Expiry identifies an amount just added to a rolling limit. It is never
	// zero for such an amount, and means something only to the same store.
	Expiry int64

	// Start and End bound the quota period that was used. It differs from the
	// charge's where a stored period is still open.
	Start, End int64

	// Overage is the period's, and NewOverage what this charge added to it.
	Overage, NewOverage int64

	// Peak is the most that used less overage had reached in the period before
	// this request. It never falls, so each threshold is crossed once.
	Peak int64

	// FirstOverage is set if this charge added overage, and no earlier one in
	// the period did so with the same or a greater Max.
	FirstOverage bool
}

// A Period is what one counter used in one day or month.
type Period struct {
	Account, Name    string
	Key              Key
	Start, End, Keep int64 // as in Charge
	Used, Overage    int64
}

// A Query selects periods of one limiter. Times are in Unix seconds.
type Query struct {
	Limiter        string
	Account        string // empty for every account
	Name           string // empty for every quota
	After, Through int64  // After < End <= Through
	Now            int64  // periods no longer kept at this time are left out
}

// Selects reports whether q asks for p, a period of the limiter that q names.
func (q *Query) Selects(p *Period) bool {
	return (q.Account == "" || q.Account == p.Account) &&
		(q.Name == "" || q.Name == p.Name) &&
		q.After < p.End && p.End <= q.Through &&
		q.Now < p.End+p.Keep
}
