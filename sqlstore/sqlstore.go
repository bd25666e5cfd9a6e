// Package sqlstore keeps usage in SQLite or PostgreSQL, through the application's
// own [sql.DB]. SQLite suits one machine, with any number of processes on the
// file; PostgreSQL suits replicas.
//
// A request is admitted only once its count is committed, and decisions that are
// waiting share a transaction. The store creates its own tables and prunes them.
// For invoices in plain SQL there is a view:
//
//	SELECT account, used, overage FROM planlimit_usage
//	WHERE limit_name = 'month' AND period_end = '2028-02-01 00:00:00'
//
// It is tested with modernc.org/sqlite and github.com/jackc/pgx/v5/stdlib.
package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"

	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

// A Store is a planlimit.Store in a SQL database.
type Store struct {
	writer  *remote.Store
	backend *backend
}

// An Option configures [NewSQLite] and [NewPostgres].
type Option func(*remote.Config)

// WithLogger sets where failures of background work go, by default to
// [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return func(c *remote.Config) { c.Logger = logger }
}

type backend struct {
	db *sql.DB
	*dialect
	waitingAlone chan struct{} // a semaphore of maxSuspects
	receipts     remote.Receipts
}

// A dialect is what differs between databases.
type dialect struct {
	schema     []string
	lockSchema string // keeps replicas that start together apart; may be empty

	begin func(ctx context.Context, db *sql.DB) (transaction, error)

	// args turns a list of rows, whole or only their keys, into the parameters
	// of the statements below. They are strings, which every driver takes.
	args func(rows []line, whole bool) []any

	// load gives each key's state in order, and beside the last the server's
	// clock in microseconds, if there is a server.
	load string

	// lockRows is load with a lock, and createRows makes and locks missing rows.
	// A last parameter bounds their wait. Both are empty if begin locks everything.
	lockRows, createRows string

	save, remove string
	prune        string // up to $1 rows that have expired
}

type transaction interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	Commit() error
	Rollback() error
}

var errNilDB = errors.New("sqlstore: the database is nil")

func open(ctx context.Context, db *sql.DB, d *dialect, config remote.Config, opts []Option) (*Store, error) {
	b := &backend{db: db, dialect: d, waitingAlone: make(chan struct{}, maxSuspects)}
	if err := b.migrate(ctx); err != nil {
		return nil, named(err)
	}
	for _, opt := range opts {
		opt(&config)
	}
	return &Store{remote.New(b, config), b}, nil
}

// Charge implements planlimit.Store.
func (s *Store) Charge(ctx context.Context, r *ledger.Request) (bool, error) {
	admitted, err := s.writer.Charge(ctx, r)
	return admitted, named(err)
}

// Adjust implements planlimit.Store. Once ctx is done it goes on trying in the
// background, and returns [ledger.ErrPending].
func (s *Store) Adjust(ctx context.Context, r *ledger.Request) error {
	return named(s.writer.Adjust(ctx, r))
}

// Close finishes refunds and other work under way, for up to five seconds, and
// reports what it could not confirm. It leaves the database open.
func (s *Store) Close() error { return named(s.writer.Close()) }

func named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("sqlstore: %w", err)
}
