package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/planlimit/planlimit/recordstore"
)

// NewSQLite returns a store in a SQLite file, and creates its tables if need be.
// Rolling limits are timed by the host's clock.
//
// It puts the file in WAL mode, so that readers never block a request, and raises
// the busy timeout of the connections it uses to at least five seconds. Its own
// commits are synced, whatever the driver's default.
func NewSQLite(ctx context.Context, db *sql.DB, opts ...Option) (*Store, error) {
	if db == nil {
		return nil, errNilDB
	}
	lite, options := sqlite{&pool{db: db, setUp: setUpSQLite}}, configure(1, opts)
	err := lite.use(ctx, func(c *conn) error {
		var mode string
		if err := whileBusy(ctx, func() error { return c.queryRow(ctx, `PRAGMA journal_mode = WAL`, &mode) }); err != nil {
			return fmt.Errorf("turning on WAL mode: %w", err)
		}
		if mode != "wal" {
			return fmt.Errorf("the journal mode stays %q, not WAL: open a file on a local disk, or use the memory store", mode)
		}
		return whileBusy(ctx, func() error { return sqliteSchema.migrate(ctx, c, options.Logger) })
	})
	if err != nil {
		defer lite.close()
		return nil, lite.explain(err)
	}
	return &Store{recordstore.New(lite, options), lite.pool}, nil
}

var sqliteSchema = schema{
	begin:  `BEGIN IMMEDIATE`,
	exists: `SELECT count(*) FROM sqlite_master WHERE name = 'planlimit_schema'`,
	table:  `planlimit_schema`,
	migrations: [...]string{`
		CREATE TABLE planlimit_schema (version integer NOT NULL);
		INSERT INTO planlimit_schema VALUES (1);
		CREATE TABLE planlimit_state (
			limiter TEXT NOT NULL,
			account TEXT NOT NULL,
			part    TEXT NOT NULL,
			state   TEXT NOT NULL,
			expires INTEGER NOT NULL,
			PRIMARY KEY (limiter, account, part)
		) WITHOUT ROWID;
		CREATE INDEX planlimit_state_expires ON planlimit_state (expires)`, `

		ALTER TABLE planlimit_schema ADD COLUMN format integer NOT NULL DEFAULT 2;
		DROP VIEW IF EXISTS planlimit_usage;
		CREATE VIEW planlimit_usage AS
		SELECT limiter, account, value ->> 1 AS limit_name, value ->> 2 AS key_digest,
			datetime(value ->> 3, 'unixepoch') AS period_start, datetime(value ->> 4, 'unixepoch') AS period_end,
			CAST(value ->> 6 AS INTEGER) AS used, CAST(value ->> 7 AS INTEGER) AS overage,
			substr(part, instr(part || ' ', ' ') + 1) AS label, coalesce(CAST(value ->> 11 AS INTEGER), 0) AS granted,
			nullif(nullif(CAST(value ->> 10 AS INTEGER), -1), 9223372036854775807) AS included
		FROM planlimit_state,
			json_each('[["' || replace(replace(replace(state, ';r =', ' '), ' ', '","'), ';', '"],["') || '"]]')
		WHERE value ->> 0 = 'q' AND limiter NOT GLOB 'shadow:*'`,
	},
}

// setUpSQLite makes commits durable, and turns off SQLite's own wait for a lock. That
// sleeps for up to 100 ms at a time, which behind another busy process is longer
// than a request can wait. On macOS, a sync reaches the disk only with fullfsync.
func setUpSQLite(ctx context.Context, c *conn) error {
	const full = 2
	var timeout, synchronous, fullfsync int
	return whileBusy(ctx, func() error {
		err := errors.Join(c.queryRow(ctx, `PRAGMA busy_timeout`, &timeout),
			c.queryRow(ctx, `PRAGMA synchronous`, &synchronous), c.queryRow(ctx, `PRAGMA fullfsync`, &fullfsync))
		if err != nil {
			return err
		}
		const pragmas = `PRAGMA synchronous = %d; PRAGMA fullfsync = %d; PRAGMA busy_timeout = %d`
		c.restore = fmt.Sprintf(pragmas, synchronous, fullfsync, max(timeout, 5000))
		return c.exec(ctx, fmt.Sprintf(pragmas, max(synchronous, full), 1, 0))
	})
}

// sqlite is a [recordstore.DB].
type sqlite struct{ *pool }

// Swap implements [recordstore.DB].
func (s sqlite) Swap(ctx context.Context, b *recordstore.Batch) error {
	b.Certain = true // there is no reply to lose
	return sqliteError(s.use(ctx, func(c *conn) error {
		tx := sqliteTx{c}
		if done, err := tx.swapLone(b); done || err != nil {
			return err
		}
		return tx.write(ctx, func() error { return b.Apply(tx) })
	}))
}

// List implements [recordstore.DB].
func (s sqlite) List(ctx context.Context, p recordstore.Page) (records []recordstore.Record, err error) {
	err = whileBusy(ctx, func() error {
		return s.use(ctx, func(c *conn) error {
			records, err = c.list(ctx, `planlimit_state`, p)
			return err
		})
	})
	return records, sqliteError(err)
}

// Prune implements [recordstore.Pruner].
func (s sqlite) Prune(ctx context.Context, n int) (pruned int, err error) {
	err = s.use(ctx, func(c *conn) error {
		return whileBusy(ctx, func() error {
			pruned, err = sqliteTx{c}.run(`
				DELETE FROM planlimit_state WHERE (limiter, account, part) IN (
					SELECT limiter, account, part FROM planlimit_state WHERE expires <= unixepoch() LIMIT ?)`, n)
			return err
		})
	})
	return pruned, err
}

// A sqliteTx is a [recordstore.Tx]. Its statements never wait, so they take no
// context, for which drivers would start a goroutine each time.
type sqliteTx struct{ *conn }

const sqliteRow = ` WHERE limiter = ? AND account = ? AND part = ?`

// sqliteRewrite leaves expires alone, since to set it would also write its index.
const sqliteRewrite = `UPDATE planlimit_state SET state = ?` + sqliteRow + ` AND expires = ?`

// swapLone applies a batch that only rewrites one record, as a lone caller's does,
// in one statement. It leaves all else to a transaction.
func (tx sqliteTx) swapLone(b *recordstore.Batch) (done bool, err error) {
	c := b.Changes[0]
	s := &c.Steps[0]
	if len(b.Changes) > 1 || len(c.Steps) > 1 || !s.Write || s.Old == "" || s.Value == "" || time.Now().After(b.Until) {
		return false, nil
	}
	n, err := tx.run(sqliteRewrite+` AND state = ?`, s.Value, s.Limiter, s.Account, s.Part, s.Expires, s.Old)
	if isBusy(err) {
		return false, nil
	}
	c.Applied = n > 0
	return c.Applied, err
}

// write calls f with SQLite's one write lock held, and commits.
func (tx sqliteTx) write(ctx context.Context, f func() error) error {
	if err := whileBusy(ctx, func() error { _, err := tx.run(`BEGIN IMMEDIATE`); return err }); err != nil {
		return err
	}
	err := f()
	if err == nil {
		_, err = tx.run(`COMMIT`)
	}
	if err != nil {
		tx.rollBack(context.Background())
	}
	return err
}

// Load implements [recordstore.Tx].
func (tx sqliteTx) Load(keys []recordstore.Key) ([]string, error) {
	load, err := tx.prepare(`SELECT ` + stateOrDamaged + ` FROM planlimit_state` + sqliteRow)
	if err != nil {
		return nil, err
	}
	values := make([]string, len(keys))
	for i, k := range keys {
		if err := load.QueryRow(k.Limiter, k.Account, k.Part).Scan(&values[i]); err != nil && !errors.Is(err, sql.ErrNoRows) {
			return nil, err
		}
	}
	return values, nil
}

// Save implements [recordstore.Tx].
func (tx sqliteTx) Save(records []recordstore.Record) (err error) {
	for i := 0; i < len(records) && err == nil; i++ {
		var rewritten int
		if r := &records[i]; r.Value == "" {
			_, err = tx.run(`DELETE FROM planlimit_state`+sqliteRow, r.Limiter, r.Account, r.Part)
		} else if rewritten, err = tx.run(sqliteRewrite, r.Value, r.Limiter, r.Account, r.Part, r.Expires); err == nil && rewritten == 0 {
			_, err = tx.run(`REPLACE INTO planlimit_state VALUES (?, ?, ?, ?, ?)`, r.Limiter, r.Account, r.Part, r.Value, r.Expires)
		}
	}
	return err
}

// run executes a statement, and returns how many rows it changed.
func (tx sqliteTx) run(query string, args ...any) (int, error) {
	statement, err := tx.prepare(query)
	if err != nil {
		return 0, err
	}
	result, err := statement.Exec(args...)
	if err != nil {
		return 0, err
	}
	n, err := result.RowsAffected()
	return int(n), err
}

func (tx sqliteTx) prepare(query string) (*sql.Stmt, error) {
	if statement, ok := tx.prepared[query]; ok {
		return statement, nil
	}
	statement, err := tx.PrepareContext(context.Background(), query)
	if err != nil {
		return nil, err
	}
	if tx.prepared == nil {
		tx.prepared = map[string]*sql.Stmt{}
	}
	tx.prepared[query] = statement
	return statement, nil
}

// Drivers share no error type, only SQLite's texts.

func isBusy(err error) bool { return err != nil && strings.Contains(err.Error(), "database is locked") }

func sqliteError(err error) error {
	if err == nil {
		return nil
	}
	for _, lasting := range []string{"no such table", "readonly database", "is not a database", "image is malformed"} {
		if strings.Contains(err.Error(), lasting) {
			return fmt.Errorf("%w: %w", recordstore.ErrSetup, err)
		}
	}
	return err
}

// whileBusy repeats try for as long as another connection holds the SQLite lock that
// it needs, up to half a minute.
func whileBusy(ctx context.Context, try func() error) error {
	for deadline := time.Now().Add(30 * time.Second); ; {
		err := try()
		if !isBusy(err) || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(rand.N(time.Millisecond))
	}
}
