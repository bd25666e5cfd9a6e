// Package remote is what the Redis and SQL stores share. It sends whatever
// requests are waiting as one batch, answers each within its own deadline, finds
// out what became of a write whose reply was lost, gives back admissions that
// came too late, and refuses floods from local knowledge.
package remote

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/planlimit/planlimit/ledger"
)

const (
	// AdjustTTL is the longest [Job.ReceiptTTL].
	AdjustTTL = 24 * time.Hour

	// SandboxGrace is how much longer a backend keeps what was written under a
	// replaced clock, which may stand still, than it would in real time.
	SandboxGrace = 30 * 24 * time.Hour
)

// A Backend talks to one kind of server.
type Backend interface {
	// Run applies each job's ops in order, each whole or not at all; or if the
	// job is InDoubt, finds out whether it was applied and makes sure that it never
	// will be otherwise. It passes every job to finish exactly once, with its
	// Outcome set, within a few seconds even if Run itself is stuck. Jobs are for
	// different accounts.
	Run(ctx context.Context, jobs []*Job, finish func([]*Job))

	// Prune deletes a bounded part of what has expired, and says when to go on.
	Prune(ctx context.Context) (rest time.Duration, err error)
}

// An Outcome is what became of a job.
type Outcome uint8

// The outcomes of a job.
const (
	NotApplied Outcome = iota // and never will be; without an Err, its ops are sent again
	Applied                   // each op has its Counts, or an Err
	InDoubt                   // the server may or may not have applied it
)

// A Job is the waiting requests of one account. An account has one job at a
// time, and no other until that one's outcome is certain.
type Job struct {
	Limiter, Account string
	Ops              []*Op

	// A backend notes here where the server records the job.
	Receipt Receipt
	Place   int // within the receipt

	Outcome Outcome // on entry to Run: InDoubt or NotApplied
	Err     error   // of the latest attempt; by itself it settles no doubt

	withdrawn atomic.Bool
	account   *account
	made      time.Time
	wanted    int  // ops, less the charges whose callers have gone
	doubted   bool // it has been InDoubt
}

// ReceiptTTL returns how long the server must be able to tell whether it applied j.
// Forgetting a charge means at worst that it is not given back; an adjustment
// would be applied twice.
func (j *Job) ReceiptTTL() time.Duration {
	ttl := 2 * time.Minute
	for _, op := range j.Ops {
		if op.Adjust {
			return AdjustTTL
		}
		if slices.ContainsFunc(op.Charges, func(c ledger.Charge) bool { return c.Kind != ledger.Window }) {
			ttl = time.Hour
		}
	}
	return ttl
}

// Withdrawn reports whether the job must no longer be sent, as all of its callers
// have gone or an attempt was given up. It may be called at any time.
func (j *Job) Withdrawn() bool { return j.withdrawn.Load() }

// Withdraw makes [Job.Withdrawn] true.
func (j *Job) Withdraw() { j.withdrawn.Store(true) }

// An Op is one request. A backend fills in its Counts and Admitted, or Err.
type Op struct {
	ledger.Request
	Adjust   bool
	Admitted bool
	Err      error

	done    chan struct{}
	job     *Job // nil while the op is waiting
	gone    bool // nobody waits for the answer
	tracked bool // see Tracked
}

// ErrSetup marks a job's error that lasts until somebody fixes the server or the
// client, such as a missing permission. It is no outage, so charges fail with it
// at once. But it is no fault of the request either, so adjustments wait for the fix.
var ErrSetup = fmt.Errorf("%w: its set-up must be fixed", ledger.ErrRejected)

// ErrSkew is the error of a charge to a period that is far from the server's
// clock. Stored periods never move back, so one bad clock could otherwise put an
// account into next year for good.
var ErrSkew = fmt.Errorf("%w: this host's clock is more than %v from the server's: synchronise them",
	ledger.ErrRejected, ledger.MaxSkew)

// Clocks reads each replaced clock once for a batch, so that its time cannot
// seem to step back from one op to the next.
type Clocks map[ledger.Clock]time.Time

// Now returns the batch's reading of clock.
func (cs Clocks) Now(clock ledger.Clock) time.Time {
	now, ok := cs[clock]
	if !ok {
		now = clock.Now()
		cs[clock] = now
	}
	return now
}
