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
// done, and neither keep the request nor change anything in it but its Counts.
type Store interface {
	// Charge applies all of r's charges if each one fits, and otherwise none,
	// as one atomic step. Either way it fills in r.Counts.
	//
	// A rolling charge fits if it and the live amounts come to at most Max. It
	// is live for one window; calls in the same thousandth of the window may
	// share the newest one's expiry. If the clock steps back, nothing stays live
	// for longer than a window from the new time.
	//
	// A quota charge goes to the stored period until r.Now reaches that period's
	// end, and then opens the one that it names, starting no earlier than that
	// end. It fills what is left of Max, the rest is overage, and it fits if it
	// leaves the overage unchanged or at most MaxOverage.
	//
	// After an error the request is not served, so a store that finds it has
	// counted the charges all the same gives them back.
	Charge(ctx context.Context, r *ledger.Request) (admitted bool, err error)

	// Adjust applies r's charges atomically whether or not they fit, and fills
	// in r.Counts. It serves refunds, settled costs and usage that is handed
	// over after an outage.
	//
	// A quota charge goes to the period with its End, open or closed; a positive
	// amount creates that period if need be. What exceeds Max is overage if
	// MaxOverage is above zero. A negative amount reduces overage first, down
	// to OverageFloor. Nothing falls below zero, and overage never exceeds used.
	//
	// An adjustment is applied at most once. After an error it has not been and
	// will not be applied, unless the error is [ledger.ErrPending].
	Adjust(ctx context.Context, r *ledger.Request) error

	// Periods yields each open or closed period that q selects, once and in any
	// order, and stops after an error. It holds no lock or cursor while the
	// caller works.
	Periods(ctx context.Context, q ledger.Query) iter.Seq2[ledger.Period, error]
}
