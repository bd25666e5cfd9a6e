// Package failover keeps a service answering while its store is down, for teams
// that would rather serve than give a 503.
//
// During an outage each replica enforces the limits in process, starting from
// the usage that it last saw for each account. When the store returns, what was
// served meanwhile is added to it once, in the period that served it.
//
// The price is exactness. With N replicas an account can be served what was
// left of a limit N times over, counting a whole limit for a replica that had
// not seen it; and what a replica has served is lost if it is killed before the
// store returns. Thresholds crossed during an outage send no event.
package failover

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"sync"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/sampled"
	"github.com/planlimit/planlimit/ledger"
)

// A Store is a [planlimit.Store] that stands in for another while that is down.
type Store struct {
	remote  planlimit.Store
	breaker *gobreaker.TwoStepCircuitBreaker[struct{}]
	local   *mirror
	debts   debts
	log     *sampled.Logger

	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	work   sync.WaitGroup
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

// New returns a store around remote. After three failures in a row it stops
// asking remote, and tries it again once a second.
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
	s := &Store{remote: remote, local: newMirror(c.maxAccounts), log: sampled.New(c.logger)}
	s.debts.accounts, s.debts.room = map[accountID]*debt{}, 4*c.maxAccounts
	s.breaker = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:      time.Second,
		ReadyToTrip:  func(c gobreaker.Counts) bool { return c.ConsecutiveFailures >= 3 },
		IsSuccessful: func(err error) bool { return !isOutage(err) },
		IsExcluded:   func(err error) bool { return errors.Is(err, context.Canceled) },
	})
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.work.Go(s.handOverInBackground)
	return s, nil
}

// isOutage tells a store that is down from one that rejects a request, and from
// a client that has hung up.
func isOutage(err error) bool {
	return err != nil && !errors.Is(err, ledger.ErrRejected) && !errors.Is(err, context.Canceled)
}

// ask calls the remote store for r's account, unless it is known to be down. The
// account's debt goes first, so that the store decides on all of its usage.
func (s *Store) ask(ctx context.Context, r *ledger.Request, call func() error) error {
	id := idOf(r)
	if !s.debts.owes(id) {
		return s.throughBreaker(ctx, call)
	}
	// A hand-over cannot be the breaker's trial: until the breaker closes, other
	// requests add to the debt, so that of a busy account would never be paid.
	if s.breaker.State() != gobreaker.StateClosed {
		if err := s.probe(ctx, r.Account); err != nil {
			return err
		}
	}
	return s.throughBreaker(ctx, func() error {
		if err := s.awaitHandOver(ctx, id); err != nil {
			return err
		}
		return call()
	})
}

func (s *Store) throughBreaker(ctx context.Context, call func() error) error {
	done, err := s.breaker.Allow()
	if err != nil {
		return err
	}
	err = call()
	done(err)
	if isOutage(err) {
		s.log.Error(ctx, "planlimit: the store failed, so limits are enforced in process", err)
	}
	return err
}

// probe reads a counter that nothing writes, from the server that has the account.
func (s *Store) probe(ctx context.Context, account string) error {
	return s.throughBreaker(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, err := s.remote.Charge(ctx, &ledger.Request{
			Limiter: "failover:", Account: account, Now: time.Now().Unix(),
			Charges: []ledger.Charge{{Kind: ledger.Window, Name: "probe", Window: time.Second}}, Counts: make([]ledger.Count, 1),
		})
		return err
	})
}

// Charge implements [planlimit.Store].
func (s *Store) Charge(ctx context.Context, r *ledger.Request) (admitted bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	version := s.local.version(r)
	err = s.ask(ctx, r, func() (err error) {
		admitted, err = s.remote.Charge(ctx, r)
		return err
	})
	if err == nil {
		s.local.remember(r, version)
	}
	if !isOutage(err) {
		return admitted, err
	}
	err = s.debts.incur(r, func() (bool, error) {
		admitted, err = s.local.charge(r)
		return admitted, err
	})
	return admitted && err == nil, err
}

// Adjust implements [planlimit.Store].
func (s *Store) Adjust(ctx context.Context, r *ledger.Request) error {
	version := s.local.version(r)
	err := s.ask(ctx, r, func() error { return s.remote.Adjust(ctx, r) })
	switch {
	case err == nil:
		s.local.remember(r, version)
	case errors.Is(err, ledger.ErrPending): // the remote store has taken it on
		s.local.adjust(r)
	case isOutage(err):
		return s.debts.incur(r, func() (bool, error) {
			s.local.adjust(r)
			return true, nil
		})
	}
	return err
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
// with the rest. Close the remote store after it.
func (s *Store) Close() error {
	s.debts.close()
	giveUp := time.AfterFunc(5*time.Second, s.cancel)
	defer giveUp.Stop()
	for s.handOverAll(); len(s.debts.owing()) > 0 && s.rest(); {
		s.handOverAll()
	}
	s.cancel()
	s.debts.stop()
	s.work.Wait()
	return s.debts.lost()
}
