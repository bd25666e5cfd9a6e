package sqlstore

import (
	"context"
	"database/sql"
	"strconv"
	"time"

	"github.com/planlimit/planlimit/internal/remote"
)

// NewPostgres returns a store in a PostgreSQL database, with its tables in the
// connection's current schema. It creates them if need be; replicas may start
// together. Rolling limits are timed by the server's clock.
func NewPostgres(ctx context.Context, db *sql.DB, opts ...Option) (*Store, error) {
	if db == nil {
		return nil, errNilDB
	}
	// Two workers are as many connections as database/sql keeps idle by default.
	return open(ctx, db, &postgres, remote.Config{Workers: 2, SlowAfter: 100 * time.Millisecond}, opts)
}

var postgres = dialect{
	lockSchema: `SELECT pg_advisory_xact_lock(hashtext('planlimit_schema'))`,
	schema: []string{
		// The free space lets a row be rewritten without touching the indexes.
		`CREATE TABLE planlimit_state (
			limiter text COLLATE "C" NOT NULL,
			account text COLLATE "C" NOT NULL,
			part    text COLLATE "C" NOT NULL,
			state   text NOT NULL,
			expires bigint NOT NULL,
			PRIMARY KEY (limiter, account, part)
		) WITH (fillfactor = 70)`,
		`CREATE INDEX planlimit_state_expires ON planlimit_state (expires)`,
		`CREATE VIEW planlimit_usage AS
		SELECT limiter, account, f[2] AS limit_name, f[3] AS key_digest,
			to_timestamp(f[4]::bigint) AT TIME ZONE 'UTC' AS period_start,
			to_timestamp(f[5]::bigint) AT TIME ZONE 'UTC' AS period_end, f[7]::bigint AS used, f[8]::bigint AS overage
		FROM planlimit_state, unnest(string_to_array(state, ';')) AS counter, string_to_array(counter, ' ') AS f
		WHERE f[1] = 'q'`,
	},

	begin: func(ctx context.Context, db *sql.DB) (transaction, error) {
		// Each statement must see what was committed while it waited for locks.
		return db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	},
	args: postgresColumns,

	// Subqueries make these lookups by index, whatever the planner believes about
	// the size of the table.
	load:     `SELECT (SELECT state ` + postgresRow + `), ` + postgresClock + ` FROM ` + postgresKeys,
	lockRows: `SELECT (SELECT state ` + postgresRow + ` FOR UPDATE), ` + postgresClock + ` FROM ` + postgresKeys + postgresPatience,
	createRows: `
		INSERT INTO planlimit_state SELECT l, a, p, '` + lockOnly + `', 0 FROM ` + postgresKeys + postgresPatience + `
		ON CONFLICT (limiter, account, part) DO UPDATE SET expires = 0 WHERE false`,
	save: `
		INSERT INTO planlimit_state
		SELECT l, a, p, s, e::bigint FROM unnest(` + postgresKeyColumns + `,
			(string_to_array($4, E'\n'))[2:], (string_to_array($5, E'\n'))[2:]) AS r(l, a, p, s, e)
		ON CONFLICT (limiter, account, part) DO UPDATE SET state = excluded.state, expires = excluded.expires`,
	remove: `DELETE FROM planlimit_state WHERE ctid = ANY (ARRAY(SELECT (SELECT ctid ` + postgresRow + `) FROM ` + postgresKeys + `))`,
	prune: `
		DELETE FROM planlimit_state WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM planlimit_state WHERE expires <= extract(epoch FROM now())::bigint
			ORDER BY expires LIMIT $1 FOR UPDATE SKIP LOCKED))`,
}

const (
	postgresKeyColumns = `(string_to_array($1, E'\n'))[2:], (string_to_array($2, E'\n'))[2:], (string_to_array($3, E'\n'))[2:]`
	postgresKeys       = `unnest(` + postgresKeyColumns + `) AS k(l, a, p)`
	postgresRow        = `FROM planlimit_state WHERE limiter = l AND account = a AND part = p`
	postgresClock      = `(date_part('epoch', clock_timestamp()) * 1000000)::bigint`

	// The second setting frees the locks of a replica that has hung, and the
	// third saves planning each later statement afresh for its number of rows.
	postgresPatience = `
		WHERE (SELECT set_config('lock_timeout', $4, true) || set_config('idle_in_transaction_session_timeout', '5s', true) ||
			set_config('plan_cache_mode', 'force_generic_plan', true)) <> ''`
)

// postgresColumns returns a text for each column, with a newline before each
// value. No value holds one, and the server splits this faster than any array.
func postgresColumns(rows []line, whole bool) []any {
	var columns [5][]byte
	for i := range rows {
		r := &rows[i]
		for j, value := range [...]string{r.Limiter, r.Account, r.Part, r.State} {
			columns[j] = append(append(columns[j], '\n'), value...)
		}
		columns[4] = strconv.AppendInt(append(columns[4], '\n'), r.Expires, 10)
	}
	args := []any{string(columns[0]), string(columns[1]), string(columns[2])}
	if whole {
		args = append(args, string(columns[3]), string(columns[4]))
	}
	return args
}
