// Package failover keeps a service answering while its store is down, for teams
// that would rather serve than give a 503.
//
// During an outage each replica enforces the limits in process, starting from
// the usage that it last saw for each account. When the store returns, what was
// served meanwhile is added to it once, in the period that served it. Such
// decisions are marked [planlimit.Decision.Degraded].
//
// An outage is judged account by account, so one busy row or one dead shard costs
// the other accounts nothing. A caller's own deadline is no outage, and neither is
// an error that will not pass, such as a missing permission: both fail the request.
//
// The price is exactness. With N replicas an account can be served what was
// left of a limit or a grant N times over, counting a whole limit for a replica
// that had not seen it; and what a replica has served is lost if it is killed before
// the store returns. Events wait until then, and come only for thresholds that one
// replica saw crossed. What a job reserves during an outage counts only in its own
// replica, and only until the store returns.
//
// Some things need the store, and fail during an outage: SetUsage, Reset, Erase,
// CopyTo, and settling a job that began before it or elsewhere.
package failover

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"time"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/sampled"
	"github.com/planlimit/planlimit/ledger"
)

// A Store is a [planlimit.Store] that stands in for another while that is down.
type Store struct {
	remote planlimit.Store
	health health
	local  *mirror
	debts  debts
	log    *sampled.Logger
	work   *background
}

// An Option configures [New].
type Option func(*config)

type config struct {
	maxAccounts int
	logger      *slog.Logger
}

// WithMaxAccounts bounds memory: at most n accounts are remembered, by default a
// million, and at most 4n counters wait to be handed over. Nothing is evicted;
// past either bound, an outage gives 503s to the accounts that do not fit.
func WithMaxAccounts(n int) Option {
	return func(c *config) { c.maxAccounts = n }
}

// WithLogger sets where outages are reported, by default to [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return func(c *config) { c.logger = logger }
}

// New returns a store around remote. Once remote has failed an account, or cannot
// read any, those requests no longer wait for it, and it is probed once a second.
func New(remote planlimit.Store, opts ...Option) (*Store, error) {
	c := config{maxAccounts: 1_000_000}
	for _, opt := range opts {
		opt(&c)
	}
	if remote == nil {
		return nil, errors.New("failover: the store is nil")
	}
	if c.maxAccounts <= 0 {
		return nil, fmt.Errorf("failover: WithMaxAccounts(%d): the bound must be positive", c.maxAccounts)
	}
	s := &Store{remote: remote, local: newMirror(c.maxAccounts), log: sampled.New(c.logger), work: newBackground()}
	s.debts.accounts, s.debts.spare = map[accountID]*debt{}, 4*c.maxAccounts
	s.health = health{remote: remote, work: s.work, maxAccounts: c.maxAccounts, suspect: make(chan struct{}, 1), accounts: map[accountID]status{}}
	s.work.start(s.health.watch)
	s.work.start(s.tidyInBackground)
	return s, nil
}

var errDown = errors.New("failover: the store is down")

// ask calls the remote store for r's account, unless it is known to be down. The
// account's debt goes first, so that the store decides on all of its usage.
func (s *Store) ask(ctx context.Context, id accountID, call func() error) (outage bool, err error) {
	if !s.health.serves(id) {
		return true, errDown
	}
	if err = s.awaitHandOver(ctx, id); err == nil {
		err = call()
	}
	switch {
	case !isOutage(err):
		return false, err
	case ctx.Err() != nil && !errors.Is(context.Cause(ctx), ledger.ErrTimeout):
		s.health.check(id) // or an outage would go unseen where all callers are hasty
		return false, err
	}
	s.health.note(id, err)
	s.log.Error(ctx, "planlimit: the store failed, so limits are enforced in process", err)
	return true, err
}

// Charge implements [planlimit.Store].
func (s *Store) Charge(ctx context.Context, r *ledger.Request) (admitted bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	r.Degraded = false
	version := s.local.version(r)
	outage, err := s.ask(ctx, idOf(r), func() (err error) {
		admitted, err = s.remote.Charge(ctx, r)
		return err
	})
	switch {
	case err == nil:
		s.local.learn(r, version)
	case outage:
		err = s.debts.incur(r, false, err, func() (_ bool, err error) {
			admitted, err = s.local.charge(r)
			return admitted, err
		})
	}
	return admitted && err == nil, err
}

// Adjust implements [planlimit.Store].
func (s *Store) Adjust(ctx context.Context, r *ledger.Request) error {
	r.Degraded = false
	version, sent := s.local.version(r), false
	outage, err := s.ask(ctx, idOf(r), func() error {
		request := *r
		request.Charges = make([]ledger.Charge, len(r.Charges))
		for i, c := range r.Charges {
			request.Charges[i] = forRemote(r, c)
		}
		sent = true
		return s.remote.Adjust(ctx, &request)
	})
	switch {
	case r.Copy:
	case err == nil:
		if !slices.ContainsFunc(r.Counts, func(n ledger.Count) bool { return n.Refused }) {
			s.local.learn(r, version)
		}
	case slices.ContainsFunc(r.Charges, func(c ledger.Charge) bool { return c.Amount <= -ledger.MaxCount }):
		// Setting a quota later would undo what other replicas have counted by then.
	case errors.Is(err, ledger.ErrPending): // the remote store has taken it on
		s.local.adjust(r)
	case outage || !sent:
		return s.debts.incur(r, true, err, func() (bool, error) {
			s.local.adjust(r)
			return true, nil
		})
	}
	return err
}

// Erase implements [planlimit.Store]. It fails during an outage.
func (s *Store) Erase(ctx context.Context, limiter, account string) error {
	id := accountID{limiter, account}
	if !s.health.serves(id) {
		return errDown
	}
	// A hand-over that was under way could bring the account back.
	if err := s.awaitHandOver(ctx, id); err != nil && !errors.Is(err, ledger.ErrRejected) {
		return err
	}
	if err := s.remote.Erase(ctx, limiter, account); err != nil {
		return err
	}
	s.debts.forget(id)
	s.local.store.Erase(limiter, account)
	s.health.forget(id)
	return nil
}

// Periods implements [planlimit.Store]. It fails rather than leave out usage
// that this replica has yet to hand over.
func (s *Store) Periods(ctx context.Context, q ledger.Query) iter.Seq2[ledger.Period, error] {
	return func(yield func(ledger.Period, error) bool) {
		if s.debts.bearOn(&q) {
			yield(ledger.Period{}, errors.New("failover: usage from an outage has not been handed over yet: try again shortly"))
			return
		}
		s.remote.Periods(ctx, q)(yield)
	}
}

// Close hands over what it can within five seconds, and returns a [*LostError]
// with the rest. Close the remote store after it, which lists its own rest.
func (s *Store) Close() error {
	s.debts.close()
	giveUp := time.AfterFunc(5*time.Second, s.work.cancel)
	defer giveUp.Stop()
	for s.handOverAll(); len(s.debts.owing()) > 0 && s.work.rest(handOverEvery); {
		s.handOverAll()
	}
	s.work.stop()
	if err := s.debts.lost(); err != nil {
		return fmt.Errorf("failover: %w", err)
	}
	return nil
}

// A LostError lists the quota usage that [Store.Close] could not hand over. Every
// store's Close reports its losses in this type.
type LostError = ledger.LostError

// Lost is an amount in a [LostError].
type Lost = ledger.Lost
