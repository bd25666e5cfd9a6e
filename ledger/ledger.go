// Package ledger holds the values that pass between a limiter and its store.
// Only those who write a store need it; the rules are on planlimit.Store.
//
// A request is a list of charges to the counters of one account. Stores know
// nothing of plans or calendars.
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

	// ErrTimeout is the [context.Cause] of a context that the limiter's store
	// timeout has ended. Any other end is the caller's, and no sign of an outage.
	ErrTimeout = errors.New("the store did not answer in time")
)

// A Key is the digest of an API key. The zero Key stands for the account itself.
type Key [16]byte

// A Clock replaces a store's own. It is comparable and safe for concurrent use.
type Clock interface {
	Now() time.Time
}

// A Request is a list of charges to one account. A counter is identified by
// Limiter, Account, [Request.KeyOf] the charge, and its Kind, Name and Label. Only
// an adjustment may name a counter twice, and its charges then apply in order.
type Request struct {
	Limiter string // the limiter's name: printable ASCII without braces, perhaps empty
	Account string // 1 to 256 bytes of UTF-8 without control characters
	Key     Key    // the key that PerKey charges count against

	// Now is the limiter's time in Unix seconds. It decides whether a stored
	// period has ended.
	Now int64

	// Clock, unless nil, times windows and holds in place of the store's clock.
	// It must never expire what was written under another clock.
	Clock Clock

	// Anonymous marks an account that anybody can bring into being. A store of
	// bounded size keeps some of it for the others.
	Anonymous bool

	// Copy marks an adjustment whose charges are the figures of periods and
	// grants in another store. It raises counters to them, and lowers none.
	Copy bool

	// Degraded is set by a store that has answered from this process alone,
	// since its server is down.
	Degraded bool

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

// A Kind is a kind of counter.
type Kind uint8

// The kinds of counter. A charge to a quota or a window may have others attached,
// which come straight after it and bear its Name: first at most one hold and then,
// for a quota, its grants in the order in which they are spent.
const (
	// Quota counts what is used in a period.
	Quota Kind = iota

	// Window counts amounts that each expire one Window after they were charged.
	Window

	// Hold counts amounts that are set aside until they are released or lapse.
	// On its own it is a concurrency limit. Attached, it takes up part of its
	// limit, and its Max is not used.
	Hold

	// Grant counts what is spent of a credit of Max, for good. Its Label is the
	// grant's id, which alone identifies it within the account. Its Amount is
	// zero, since its quota draws on it, except to give back or to copy.
	Grant
)

// A Charge is an amount to count against one counter.
type Charge struct {
	Kind   Kind
	PerKey bool

	// Required, on the release of a hold, makes the whole adjustment depend on
	// that much being held. If it is not, nothing is applied, the charge's Count
	// is Refused, and the other counts are zero.
	Required bool

	Name  string // letters, digits and "._-:"
	Label string // up to 128 bytes of UTF-8 without control characters

	// Amount is what to count. Zero always fits and writes nothing, which is
	// how usage is read. Only adjustments are negative.
	Amount int64

	// Max is how much the limit includes, measured against [Count.Included].
	// Up to MaxOverage more is admitted and recorded as overage (quotas only).
	Max, MaxOverage int64

	// Window is how long an amount counts in a window, or lasts as a hold.
	Window time.Duration

	// Expiry, in a negative adjustment to a window or a hold, is the
	// [Count.Expiry] of the charge to take back. Zero takes from the oldest.
	Expiry int64

	// Start and End bound a quota's period, in Unix seconds. The period stays
	// in statements for Keep seconds after its end.
	Start, End, Keep int64

	// Anchor, unless zero, is the Unix second at which the account's
	// subscription began. A stored period that started before it is cut short.
	Anchor int64

	// OverageFloor is the level below which a negative adjustment to a quota does
	// not reduce overage, as [Charge.Undo] sets it.
	OverageFloor int64

	// Overage and Granted are parts of the Amount of a [Request.Copy].
	Overage, Granted int64
}

// Attached returns how many of the charges that follow charges[0] are attached to it.
func Attached(charges []Charge) (n int) {
	for n+1 < len(charges) && charges[n+1].Kind >= Hold && charges[0].Kind < Hold && charges[n+1].Name == charges[0].Name {
		n++
	}
	return n
}

// Undo returns the adjustment that gives back c, which was applied with the
// count n.
//
// Giving back reduces overage first, but not the overage from before a charge
// that was included: else, after an upgrade, refused calls could wear it away.
func (c *Charge) Undo(n *Count) Charge {
	undo := *c
	undo.Amount, undo.Start, undo.End, undo.Expiry = -c.Amount-n.Drawn, n.Start, n.End, n.Expiry
	rest := c.Amount - n.NewOverage // included, or granted, or past the cap
	if undo.OverageFloor = 0; n.Included()-rest < c.Max && (rest > 0 || c.Amount == 0) || c.MaxOverage == 0 {
		undo.OverageFloor = n.Overage - n.NewOverage
	}
	return undo
}

// A Count is the state of a counter after a request.
type Count struct {
	// Refused is set if this charge did not fit. On an attached hold it says that
	// the limit would have admitted the request but for other holds.
	Refused bool

	// FirstOverage is set if this charge added overage, and none has done so with
	// the same or a greater Max since the period's overage last fell.
	FirstOverage bool

	Used int64 // of a quota, overage and grants included; or held; or spent of a grant

	// Reset is, for a window, the time until the oldest amount expires or, if
	// Refused, until the charge would fit.
	Reset time.Duration

	// Expiry identifies an amount just added to a window or a hold. It is never
	// zero for such an amount, and means something only to the same store.
	Expiry int64

	// Start and End bound the quota period that was used. It differs from the
	// charge's where a stored period is still open, or was cut short.
	Start, End int64

	// Overage is the period's, and NewOverage what this charge added to it.
	Overage, NewOverage int64

	Granted int64 // the part of a quota's Used that grants paid for
	Drawn   int64 // what this request took from a grant
}

// Included returns the part of Used that counts against the charge's Max.
func (n *Count) Included() int64 { return n.Used - n.Overage - n.Granted }
