package remote

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/planlimit/planlimit/internal/sampled"
	"github.com/planlimit/planlimit/ledger"
)

const (
	maxOps     = 1 << 16    // waiting or under way
	maxWaiting = maxOps / 8 // of one account, past which its charges are turned away
)

var (
	errClosed = errors.New("the store is closed")
	errFull   = fmt.Errorf("%d requests are already waiting for the store", maxOps)
	errBusy   = fmt.Errorf("%d requests of this account are already waiting for the store", maxWaiting)
)

// Config tunes a Store to its backend.
type Config struct {
	Workers   int           // how many batches are under way at once
	Congested func() bool   // unless nil, reports whether batches queue at the server
	SlowAfter time.Duration // how long a batch may take before another worker replaces its own
	Logger    *slog.Logger  // nil for the default
}

// A Store is the writing half of a planlimit.Store.
type Store struct {
	Config
	backend  Backend
	log      *sampled.Logger
	refusals refusals
	idleOps  sync.Pool // not global, as an op's channel must stay in its synctest bubble

	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	pruned chan struct{} // closed when the pruner has stopped

	mu       sync.Mutex
	accounts map[accountID]*account // those that are ready, under way or backing off
	ready    []*account
	running  int // workers
	ops      int
	lastErr  error         // of the latest job
	drained  chan struct{} // made by Close, and closed once accounts is empty
	losses   Losses        // of the accounts that Close has dismissed
}

type accountID struct{ limiter, account string }

type account struct {
	id       accountID
	waiting  []*Op
	job      *Job  // under way, or in doubt
	err      error // of the latest attempt
	failures int   // in a row
	behind   bool  // a caller left before the last job came back
}

// New returns a Store, and starts pruning.
func New(backend Backend, config Config) *Store {
	s := &Store{
		Config: config, backend: backend, log: sampled.New(config.Logger),
		accounts: map[accountID]*account{}, pruned: make(chan struct{}),
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	go s.prune()
	return s
}

// Charge is the method of planlimit.Store.
func (s *Store) Charge(ctx context.Context, r *ledger.Request) (bool, error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	asked := momentOf(r)
	if s.refusals.repeat(r, asked) {
		return false, nil
	}
	admitted, err := s.do(ctx, r, false)
	switch {
	case err != nil:
	case !admitted:
		s.refusals.learn(r, asked)
	case r.Writes():
		s.refusals.forget(accountID{r.Limiter, r.Account})
	}
	return admitted, err
}

// Adjust is the method of planlimit.Store. It goes on trying after ctx is done.
func (s *Store) Adjust(ctx context.Context, r *ledger.Request) error {
	_, err := s.do(ctx, r, true)
	return err
}

// renews reports whether r only extends holds, which its caller does again soon.
// Renewals that had piled up in an outage would hold the same amount many times.
func renews(r *ledger.Request) bool {
	return !slices.ContainsFunc(r.Charges, func(c ledger.Charge) bool { return c.Kind != ledger.Hold }) &&
		slices.ContainsFunc(r.Charges, func(c ledger.Charge) bool { return c.Amount > 0 })
}

// Flush waits for the adjustments that an account has queued, and forgets what is
// known of it. A store calls it before it erases the account, so that none of them
// brings the account back. An account that the server rejects has none left.
func (s *Store) Flush(ctx context.Context, limiter, account string) error {
	err := s.Adjust(Tracked(ctx), Probe(limiter, account))
	if errors.Is(err, ledger.ErrRejected) && !errors.Is(err, ErrSetup) {
		return nil
	}
	return err
}

// Probe returns a request that reads a counter which nothing writes.
func Probe(limiter, account string) *ledger.Request {
	return &ledger.Request{
		Limiter: limiter, Account: account, Now: time.Now().Unix(),
		Charges: []ledger.Charge{{Kind: ledger.Window, Name: "probe:", Window: time.Second}}, Counts: make([]ledger.Count, 1),
	}
}

// newOp copies r, which its caller may take back at any time.
func (s *Store) newOp(r *ledger.Request, adjust bool) *Op {
	op, ok := s.idleOps.Get().(*Op)
	if !ok {
		op = &Op{done: make(chan struct{}, 1)}
	}
	charges, counts := op.Charges[:0], op.Counts[:0]
	*op = Op{Request: *r, Adjust: adjust, done: op.done}
	charges, counts = append(charges, r.Charges...), append(counts, r.Counts...)
	op.Charges, op.Counts = charges, counts
	return op
}

func (s *Store) do(ctx context.Context, r *ledger.Request, adjust bool) (bool, error) {
	op := s.newOp(r, adjust)
	op.tracked = adjust && (renews(r) || ctx.Value(trackedKey{}) != nil)
	if err := s.enqueue(op); err != nil {
		return false, err
	}
	select {
	case <-op.done:
	case <-ctx.Done():
		if err := s.abandon(op, ctx.Err()); err != nil {
			return false, err
		}
	}
	defer s.idleOps.Put(op)
	copy(r.Counts, op.Counts)
	return op.Admitted && op.Err == nil, op.Err
}

func (s *Store) enqueue(op *Op) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.drained != nil {
		return errClosed
	}
	if s.ops >= maxOps {
		return errFull
	}
	id := accountID{op.Limiter, op.Account}
	a := s.accounts[id]
	if a == nil {
		a = &account{id: id}
		s.accounts[id] = a
		s.makeReady(a)
	} else if len(a.waiting) >= maxWaiting && !op.Adjust {
		return errBusy
	}
	s.ops++
	a.waiting = append(a.waiting, op)
	return nil
}

// abandon gives up waiting for op. It returns nil if the answer came after all.
func (s *Store) abandon(op *Op, cause error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-op.done:
		return nil
	default:
	}
	op.gone = true
	a := s.accounts[accountID{op.Limiter, op.Account}]
	if errors.Is(a.err, ErrSetup) {
		cause = fmt.Errorf("%w: %w", cause, a.err)
	} else if a.err != nil {
		cause = fmt.Errorf("%w (the last attempt failed with: %s)", cause, a.err.Error())
	}
	switch {
	case op.job == nil && (!op.Adjust || op.tracked):
		i := slices.Index(a.waiting, op)
		a.waiting = slices.Delete(a.waiting, i, i+1)
		s.ops--
		return cause
	case op.Adjust:
		return fmt.Errorf("%w: %w", ledger.ErrPending, cause)
	}
	// The job goes ahead while anybody wants it. Otherwise a caller that keeps
	// hanging up would keep the account's other callers from the server.
	if op.job.wanted--; op.job.wanted == 0 {
		op.job.Withdraw()
	}
	return &DoubtError{cause, op.done}
}

// A DoubtError is that of a charge which may have reached the server. If it was
// counted there, the store gives it back.
type DoubtError struct {
	error
	done chan struct{}
}

func (e *DoubtError) Unwrap() error { return e.error }

// Resolved reports whether the charge is known not to count, or to count no longer.
func (e *DoubtError) Resolved() bool { return len(e.done) > 0 }

type trackedKey struct{}

// Tracked returns a context for a caller that keeps its own record of an adjustment.
// The store then neither retries one that has failed, nor keeps one that is still
// waiting when the context ends, nor lists one at Close.
func Tracked(ctx context.Context) context.Context { return context.WithValue(ctx, trackedKey{}, true) }

func (s *Store) prune() {
	defer close(s.pruned)
	for rest := time.Second; ; {
		select {
		case <-s.ctx.Done():
			return
		case <-time.After(rest):
		}
		var err error
		if rest, err = s.backend.Prune(s.ctx); err != nil && s.ctx.Err() == nil {
			s.log.Error(s.ctx, "planlimit: expired usage could not be pruned", err)
			rest = time.Minute
		}
	}
}
