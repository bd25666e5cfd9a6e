// Package sqlstore keeps usage in SQLite or PostgreSQL, through the application's
// own [sql.DB]. SQLite suits one machine, with any number of processes on the
// file; PostgreSQL suits replicas.
//
// A request is admitted only once its count is on disk, and decisions that are
// waiting share a commit. The store creates its own tables and prunes them. For
// invoices in plain SQL there is a view, which leaves out shadow limiters:
//
//	SELECT account, used, overage FROM planlimit_usage
//	WHERE limiter = '' AND limit_name = 'month' AND period_end = '2028-02-01 00:00:00'
//
// It is tested with modernc.org/sqlite and github.com/jackc/pgx/v5/stdlib.
package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"

	"github.com/planlimit/planlimit/ledger"
	"github.com/planlimit/planlimit/recordstore"
)

// A Store is a planlimit.Store in a SQL database.
type Store struct {
	records *recordstore.Store
	pool    *pool
}

// An Option configures [NewSQLite] and [NewPostgres].
type Option func(*config)

type config recordstore.Options

// WithLogger sets where failures of background work go, by default to
// [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return func(c *config) { c.Logger = logger }
}

func configure(workers int, opts []Option) recordstore.Options {
	c := config{Workers: workers}
	for _, opt := range opts {
		opt(&c)
	}
	return recordstore.Options(c)
}

var errNilDB = errors.New("sqlstore: the database is nil")

// Charge implements planlimit.Store.
func (s *Store) Charge(ctx context.Context, r *ledger.Request) (bool, error) {
	admitted, err := s.records.Charge(ctx, r)
	return admitted, s.pool.explain(err)
}

// Adjust implements planlimit.Store. Once ctx is done it goes on trying in the
// background, and returns [ledger.ErrPending].
func (s *Store) Adjust(ctx context.Context, r *ledger.Request) error {
	return s.pool.explain(s.records.Adjust(ctx, r))
}

// Periods implements planlimit.Store.
func (s *Store) Periods(ctx context.Context, q ledger.Query) iter.Seq2[ledger.Period, error] {
	return func(yield func(ledger.Period, error) bool) {
		for p, err := range s.records.Periods(ctx, q) {
			if !yield(p, s.pool.explain(err)) {
				return
			}
		}
	}
}

// Erase implements planlimit.Store.
func (s *Store) Erase(ctx context.Context, limiter, account string) error {
	return s.pool.explain(s.records.Erase(ctx, limiter, account))
}

// Close finishes refunds and other work under way, for up to five seconds. What it
// could not confirm is in a [*ledger.LostError]. It leaves the database open.
func (s *Store) Close() error {
	defer s.pool.close()
	return s.pool.explain(s.records.Close())
}

// explain names the package in err, and the cause of a timeout if that is the pool.
func (p *pool) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.DeadlineExceeded) && p.full():
		return fmt.Errorf("sqlstore: %w, with all %d connections of the pool in use: give the store a sql.DB of its own, or raise SetMaxOpenConns",
			err, p.db.Stats().MaxOpenConnections)
	}
	return fmt.Errorf("sqlstore: %w", err)
}
