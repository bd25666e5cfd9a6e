package planlimit

import (
	"context"
	"iter"

	"github.com/planlimit/planlimit/ledger"
)

// A Store holds usage. [MemoryStore] and the packages redisstore, sqlstore and
// failover provide one; package storetest checks any other against the rules
// below.
//
// Methods are called concurrently. They return promptly once their context is
// done, and neither keep the request nor change anything in it but its Counts and
// Degraded.
type Store interface {
	// Charge applies all of r's charges if each one fits, and otherwise none,
	// as one atomic step. Either way it fills in r.Counts.
	//
	// A charge to a window fits if it and the live amounts come to at most Max.
	// It is live for one window; calls in the same thousandth of the window may
	// share the newest one's expiry. If the clock steps back, nothing stays live
	// for longer than a window from the new time.
	//
	// A charge to a quota goes to the stored period until r.Now reaches that
	// period's end, and then opens the one that it names, starting no earlier than
	// that end. If its Anchor lies after the stored start and not after r.Now, the
	// stored period ends at r.Now. The charge fills what is left of Max, then its
	// grants in order, and the rest is overage. It fits if it leaves the overage
	// unchanged or at most MaxOverage.
	//
	// A hold lasts for its Window, rounded up to a second, or among 32 others by up
	// to a 32nd. On its own it fits like a charge to a window. A limit with one
	// attached must have space for its own amount, the hold's, and all that is held.
	//
	// In a flood of refusals, the counts of the charges that fit may be out of date.
	//
	// After an error the request is not served, so a store that finds it has
	// counted the charges all the same gives them back.
	Charge(ctx context.Context, r *ledger.Request) (admitted bool, err error)

	// Adjust applies r's charges atomically whether or not they fit, and fills
	// in r.Counts. It serves refunds, settled costs, the renewal and release of
	// holds, copies, and usage that is handed over after an outage.
	//
	// A charge to a quota goes to the period that it names, open, closed or cut
	// short; a positive amount creates that period if need be. What exceeds Max and
	// the grants is overage, up to MaxOverage. Of a negative amount, what the
	// attached grants get back comes off Granted. The rest comes off what a full
	// cap has kept from being overage, then off overage down to OverageFloor, and
	// then off what is included. Nothing falls below zero.
	//
	// An adjustment is applied at most once. After an error it has not been and
	// will not be applied, unless the error is [ledger.ErrPending].
	Adjust(ctx context.Context, r *ledger.Request) error

	// Periods yields each open or closed period that q selects, once and in any
	// order, and stops after an error. It holds no lock or cursor while the
	// caller works.
	Periods(ctx context.Context, q ledger.Query) iter.Seq2[ledger.Period, error]

	// Erase removes all that is stored of an account under a limiter, its name
	// included. It is safe to repeat.
	Erase(ctx context.Context, limiter, account string) error
}
