package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/planlimit/planlimit/internal/remote"
)

// NewSQLite returns a store in a SQLite file, and creates its tables if need be.
// Rolling limits are timed by the host's clock.
//
// It puts the file in WAL mode, so that readers never block a request, and
// raises the busy timeout of the connections it uses to at least five seconds.
func NewSQLite(ctx context.Context, db *sql.DB, opts ...Option) (*Store, error) {
	if db == nil {
		return nil, errNilDB
	}
	var mode string
	if err := whileBusy(ctx, func() error { return db.QueryRowContext(ctx, `PRAGMA journal_mode = WAL`).Scan(&mode) }); err != nil {
		return nil, fmt.Errorf("sqlstore: turning on WAL mode: %w", err)
	}
	if mode != "wal" {
		return nil, fmt.Errorf("sqlstore: the journal mode stays %q instead of WAL: open a file on a local disk, or use the memory store", mode)
	}
	// SQLite has one writer at a time, so a second worker would only wait.
	return open(ctx, db, &sqlite, remote.Config{Workers: 1, SlowAfter: time.Minute}, opts)
}

var sqlite = dialect{
	schema: []string{
		`CREATE TABLE planlimit_state (
			limiter TEXT NOT NULL,
			account TEXT NOT NULL,
			part    TEXT NOT NULL,
			state   TEXT NOT NULL,
			expires INTEGER NOT NULL,
			PRIMARY KEY (limiter, account, part)
		) WITHOUT ROWID`,
		`CREATE INDEX planlimit_state_expires ON planlimit_state (expires)`,
		`CREATE VIEW planlimit_usage AS
		SELECT limiter, account, value ->> 1 AS limit_name, value ->> 2 AS key_digest,
			datetime(value ->> 3, 'unixepoch') AS period_start, datetime(value ->> 4, 'unixepoch') AS period_end,
			CAST(value ->> 6 AS INTEGER) AS used, CAST(value ->> 7 AS INTEGER) AS overage
		FROM planlimit_state, json_each('[["' || replace(replace(state, ' ', '","'), ';', '"],["') || '"]]')
		WHERE value ->> 0 = 'q'`,
	},

	begin: beginImmediate,
	args: func(rows []line, _ bool) []any {
		list, _ := json.Marshal(rows) // strings and numbers always encode
		return []any{string(list)}
	},

	load: `
		SELECT (SELECT state FROM planlimit_state WHERE limiter = value ->> 'l' AND account = value ->> 'a' AND part = value ->> 'p'), NULL
		FROM json_each($1)`,
	save: `
		INSERT INTO planlimit_state
		SELECT value ->> 'l', value ->> 'a', value ->> 'p', value ->> 's', value ->> 'e' FROM json_each($1) WHERE true
		ON CONFLICT DO UPDATE SET state = excluded.state, expires = excluded.expires`,
	remove: `
		DELETE FROM planlimit_state WHERE (limiter, account, part) IN (
			SELECT value ->> 'l', value ->> 'a', value ->> 'p' FROM json_each($1))`,
	prune: `
		DELETE FROM planlimit_state WHERE (limiter, account, part) IN (
			SELECT limiter, account, part FROM planlimit_state WHERE expires <= unixepoch() LIMIT $1)`,
}

// An immediateTx holds SQLite's write lock from its start. database/sql can
// begin one only through options of the driver, which are the application's.
type immediateTx struct {
	*sql.Conn
	ended bool
}

func beginImmediate(ctx context.Context, db *sql.DB) (transaction, error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	tx := &immediateTx{Conn: conn}
	if err := tx.begin(ctx); err != nil {
		_ = tx.Rollback()
		return nil, err
	}
	return tx, nil
}

// begin polls for the lock. SQLite's own wait sleeps for up to 100 ms at a time,
// which behind another busy process is longer than a request can wait.
func (tx *immediateTx) begin(ctx context.Context) error {
	var timeout int
	if err := tx.QueryRowContext(ctx, `PRAGMA busy_timeout`).Scan(&timeout); err != nil {
		return err
	}
	err := whileBusy(ctx, func() error {
		_, err := tx.ExecContext(ctx, `PRAGMA busy_timeout = 0; BEGIN IMMEDIATE`)
		return err
	})
	_, restoreErr := tx.ExecContext(context.WithoutCancel(ctx), fmt.Sprintf(`PRAGMA busy_timeout = %d`, max(timeout, 5000)))
	return errors.Join(err, restoreErr)
}

func (tx *immediateTx) Commit() error   { return tx.end(`COMMIT`) }
func (tx *immediateTx) Rollback() error { return tx.end(`ROLLBACK`) }

func (tx *immediateTx) end(statement string) error {
	if tx.ended {
		return sql.ErrTxDone
	}
	tx.ended = true
	if _, err := tx.ExecContext(context.Background(), statement); err != nil {
		// The connection may still hold the lock, so it must not go back to the pool.
		_ = tx.Raw(func(any) error { return driver.ErrBadConn })
		return err
	}
	_ = tx.Close()
	return nil
}

// whileBusy repeats try for as long as another connection holds the lock that it
// needs, up to half a minute. Drivers share no error type, only SQLite's text.
func whileBusy(ctx context.Context, try func() error) error {
	for deadline := time.Now().Add(30 * time.Second); ; {
		err := try()
		if err == nil || !strings.Contains(err.Error(), "database is locked") || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(rand.N(time.Millisecond))
	}
}
