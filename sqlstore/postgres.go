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
	// Two lanes are as many connections as database/sql keeps idle by default.
	return open(ctx, db, &postgres, remote.Config{Lanes: 2, Patience: 100 * time.Millisecond}, opts)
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
		SELECT limiter, account, q.name AS limit_name, coalesce(q.key, '') AS key_digest,
			to_timestamp(q.start) AT TIME ZONE 'UTC' AS period_start,
			to_timestamp(q."end") AT TIME ZONE 'UTC' AS period_end, q.used, q.overage
		FROM planlimit_state, json_to_recordset(state::json -> 'quotas')
			AS q(name text, key text, start bigint, "end" bigint, used bigint, overage bigint)`,
	},

	begin: func(ctx context.Context, db *sql.DB) (transaction, error) {
		// Each statement must see what was committed while it waited for locks.
		return db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	},
	lock: func(ctx context.Context, tx transaction, keys string, patience time.Duration) error {
		// One pass in the order given inserts the missing rows and locks the rest,
		// so there is no deadlock even on first use. The second setting frees the
		// locks of a replica that has hung.
		_, err := tx.ExecContext(ctx, `
			INSERT INTO planlimit_state
			SELECT l, a, p, '{}', 0 FROM json_to_recordset($1::text::json) AS k(l text, a text, p text)
			WHERE (SELECT set_config('lock_timeout', $2, true) || set_config('idle_in_transaction_session_timeout', '5s', true)) <> ''
			ON CONFLICT (limiter, account, part) DO UPDATE SET expires = 0 WHERE false`,
			keys, strconv.FormatInt(patience.Milliseconds(), 10))
		return err
	},

	// The subquery makes this a lookup by index, whatever the planner believes
	// about the size of the table.
	load: `
		SELECT n - 1, (SELECT state FROM planlimit_state WHERE limiter = l AND account = a AND part = p),
			(SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint)
		FROM ROWS FROM (json_to_recordset($1::text::json) AS (l text, a text, p text)) WITH ORDINALITY AS k(l, a, p, n)`,
	save: `
		INSERT INTO planlimit_state
		SELECT l, a, p, s::text, e FROM json_to_recordset($1::text::json) AS r(l text, a text, p text, s json, e bigint)
		ON CONFLICT (limiter, account, part) DO UPDATE SET state = excluded.state, expires = excluded.expires`,
	remove: `
		DELETE FROM planlimit_state WHERE ctid = ANY (ARRAY(
			SELECT (SELECT ctid FROM planlimit_state WHERE limiter = l AND account = a AND part = p)
			FROM json_to_recordset($1::text::json) AS k(l text, a text, p text)))`,
	prune: `
		DELETE FROM planlimit_state WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM planlimit_state WHERE expires <= extract(epoch FROM now())::bigint
			ORDER BY expires LIMIT $1 FOR UPDATE SKIP LOCKED))`,
}
