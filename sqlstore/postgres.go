package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/planlimit/planlimit/ledger"
	"github.com/planlimit/planlimit/recordstore"
)

// NewPostgres returns a store in a PostgreSQL database, with its tables in the
// connection's current schema. It creates them if need be; replicas may start
// together. Rolling limits are timed by the server's clock.
//
// Its commits are durable even where synchronous_commit is off, and it works behind
// a pooler in transaction mode.
func NewPostgres(ctx context.Context, db *sql.DB, opts ...Option) (*Store, error) {
	if db == nil {
		return nil, errNilDB
	}
	pg, options := &postgres{pool: &pool{db: db, setUp: setUpPostgres}}, configure(2, opts)
	if err := pg.use(ctx, func(c *conn) error { return pg.open(ctx, c, options.Logger) }); err != nil {
		defer pg.close()
		return nil, pg.explain(err)
	}
	return &Store{recordstore.New(pg, options), pg.pool}, nil
}

// postgres is a [recordstore.DB].
type postgres struct {
	*pool
	table string // planlimit_state, with its schema

	swap, load, lock, loadRest, save, flush string // statements

	pooled   atomic.Bool  // the server's session changes from one transaction to the next
	queueing atomic.Int32 // connections that wait for an account's lock
}

// open finds the current schema, and readies the tables there. Every statement
// names that schema, so that none reaches tables further along the search path.
func (pg *postgres) open(ctx context.Context, c *conn, logger *slog.Logger) error {
	var (
		name      sql.NullString
		version   int
		elsewhere bool
	)
	err := c.queryRow(ctx, `
		SELECT quote_ident(current_schema()), current_setting('server_version_num')::int,
			EXISTS (SELECT FROM pg_class WHERE oid = to_regclass('planlimit_state') AND relnamespace::regnamespace::text <> quote_ident(current_schema()))`,
		&name, &version, &elsewhere)
	if err != nil {
		return err
	}
	if !name.Valid {
		return errors.New("the search_path has no schema that exists and that this role may use")
	}
	if elsewhere {
		cmp.Or(logger, slog.Default()).WarnContext(ctx,
			"planlimit: making new tables, though a later schema of the search_path has some: to count there, put it first", "schema", name.String)
	}
	pg.table = name.String + ".planlimit_state"
	fill := strings.NewReplacer("{table}", pg.table, "{class}", quote(pg.table)+"::regclass::oid::int",
		"{3 columns}", unnestColumns(3), "{5 columns}", unnestColumns(5), "{7 columns}", unnestColumns(7)).Replace
	pg.swap, pg.load, pg.lock = fill(postgresSwap), fill(postgresLoad), fill(postgresLock)
	pg.loadRest, pg.save, pg.flush = fill(postgresLoadRest), fill(postgresSave), fill(postgresFlush)
	return postgresSchema(name.String, version).migrate(ctx, c, logger)
}

func postgresSchema(name string, serverVersion int) *schema {
	var obeyRowSecurity string
	if serverVersion >= 15_00_00 {
		obeyRowSecurity = `WITH (security_invoker)`
	}
	return &schema{
		begin: postgresBegin + `; SELECT ` + postgresDurable + `, pg_advisory_xact_lock(hashtext('planlimit_schema'));
			SET LOCAL search_path = ` + name + `; SET LOCAL lock_timeout = '5s'`,
		exists: `SELECT EXISTS (SELECT FROM pg_class WHERE relname = 'planlimit_schema' AND relnamespace = ` + quote(name) + `::regnamespace)`,
		table:  name + `.planlimit_schema`,
		// The table's free space lets a row be rewritten without touching the indexes.
		migrations: [...]string{`
			CREATE TABLE planlimit_schema (version integer NOT NULL);
			INSERT INTO planlimit_schema VALUES (1);
			CREATE TABLE planlimit_state (
				limiter text COLLATE "C" NOT NULL,
				account text COLLATE "C" NOT NULL,
				part    text COLLATE "C" NOT NULL,
				state   text NOT NULL,
				expires bigint NOT NULL,
				PRIMARY KEY (limiter, account, part)
			) WITH (fillfactor = 70);
			CREATE INDEX planlimit_state_expires ON planlimit_state (expires)`, `

			CREATE OR REPLACE VIEW planlimit_usage ` + obeyRowSecurity + ` AS
			SELECT limiter, account, f[2] AS limit_name, f[3] AS key_digest,
				to_timestamp(f[4]::bigint) AT TIME ZONE 'UTC' AS period_start,
				to_timestamp(f[5]::bigint) AT TIME ZONE 'UTC' AS period_end, f[7]::bigint AS used, f[8]::bigint AS overage,
				substr(part, strpos(part || ' ', ' ') + 1) AS label, coalesce(f[12]::bigint, 0) AS granted,
				nullif(nullif(f[11]::bigint, -1), 9223372036854775807) AS included
			FROM planlimit_state, unnest(string_to_array(replace(state, ';r =', ' '), ';')) AS counter, string_to_array(counter, ' ') AS f
			WHERE f[1] = 'q' AND limiter NOT LIKE 'shadow:%';
			ALTER TABLE planlimit_schema ADD COLUMN format integer NOT NULL DEFAULT 2`,
		},
	}
}

// postgresDurable makes the transaction's commit wait for the disk. It keeps any
// setting that does so already.
const postgresDurable = `CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END`

var quoting = strings.NewReplacer(`'`, `''`, `\`, `\\`)

// quote returns a name as a literal, whatever standard_conforming_strings says.
func quote(s string) string { return `E'` + quoting.Replace(s) + `'` }

// List implements [recordstore.DB].
func (pg *postgres) List(ctx context.Context, p recordstore.Page) (records []recordstore.Record, err error) {
	err = pg.try(ctx, func(c *conn) error {
		records, err = c.list(ctx, pg.table, p)
		return err
	})
	return records, err
}

// Prune implements [recordstore.Pruner].
func (pg *postgres) Prune(ctx context.Context, n int) (pruned int, err error) {
	err = pg.try(ctx, func(c *conn) error {
		return c.queryRow(ctx, `
			WITH pruned AS (
				DELETE FROM `+pg.table+` WHERE ctid = ANY (ARRAY(
					SELECT ctid FROM `+pg.table+` WHERE expires <= extract(epoch FROM now())::bigint
					ORDER BY expires LIMIT `+strconv.Itoa(n)+` FOR UPDATE SKIP LOCKED))
				RETURNING 1)
			SELECT count(*) FROM pruned`, &pruned)
	})
	return pruned, err
}

// try calls f with a connection, and again after an error that was only that
// connection's.
func (pg *postgres) try(ctx context.Context, f func(*conn) error) error {
	for tries, most := 0, 0; ; tries++ {
		var again bool
		err := pg.use(ctx, func(c *conn) error {
			err := f(c)
			switch state := sqlState(err); {
			case state == "42P05" || state == "26000": // a prepared statement is of another session
				pg.pooled.Store(true)
				again = true
			case state == "25006", // read-only: a new connection may reach the new primary
				poolerSays(err, "name is already in use"): // it keeps the name of a statement that failed to prepare
				c.discard()
				again = true
			case err != nil && !rolledBack(err):
				c.suspect = true
			}
			return err
		})
		if again && tries == 0 {
			most = pg.db.Stats().OpenConnections + 1
		}
		if !again || tries == most {
			return postgresError(err)
		}
	}
}

// sqlState returns the code of an error that the server reported, as pgx and lib/pq
// both give it.
func sqlState(err error) string {
	if reported, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err); ok {
		return reported.SQLState()
	}
	return ""
}

func hasState(err error, prefixes ...string) bool {
	state := sqlState(err)
	for _, prefix := range prefixes {
		if strings.HasPrefix(state, prefix) {
			return true
		}
	}
	return false
}

// poolerSays reports whether err is PgBouncer's own, and contains one of the phrases.
// It gives nearly all of its errors the same code, whether they will pass or not.
func poolerSays(err error, phrases ...string) bool {
	return sqlState(err) == "08P01" && slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
}

// postgresError says what an error means to the store.
func postgresError(err error) error {
	var kind error
	switch {
	case err == nil:
		return nil
	case hasState(err, "23502", "40001", "40P01", "55P03"): // see postgresSwap; serialization, deadlock, lock timeout
		kind = recordstore.ErrConflict
	case hasState(err, "22", "23", "54", "P0"): // data, constraints, sizes, triggers
		kind = ledger.ErrRejected
	case hasState(err, "0A", "26", "28", "3D", "3F", "42"), // passwords, permissions, and what does not exist
		poolerSays(err, "authentication failed", "no such user", "no such database", "bouncer config error", "unsupported startup parameter"):
		kind = recordstore.ErrSetup
	default:
		return err
	}
	return fmt.Errorf("%w: %w", kind, err)
}
