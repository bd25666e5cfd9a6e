package sqlstore

import (
	"context"
	"errors"

	"github.com/planlimit/planlimit/recordstore"
)

const (
	postgresBegin = `BEGIN ISOLATION LEVEL READ COMMITTED`

	// Those who wait for a row are woken all together, in no order. An advisory lock
	// makes them take turns. The last setting frees the account of a replica that freezes.
	postgresLock = `SELECT n, (SELECT ` + stateOrDamaged + ` ` + postgresRow + ` FOR UPDATE)` + postgresKeys + `
		WHERE n > 1 OR concat(` + postgresDurable + `,
			set_config('lock_timeout', '1s', true), set_config('idle_in_transaction_session_timeout', '1s', true),
			pg_advisory_xact_lock({class}, hashtext(l || a))) <> ''` + postgresThenClock

	postgresSave = `
		WITH records AS (SELECT * FROM {5 columns} AS k(l, a, p, new, e)),
		deleted AS (DELETE FROM {table} WHERE ctid = ANY (ARRAY(SELECT (SELECT ctid ` + postgresRow + `) FROM records WHERE new = '')))
		INSERT INTO {table} AS t SELECT l, a, p, new, e::bigint FROM records WHERE new <> ''
		ON CONFLICT (limiter, account, part) DO UPDATE
		SET expires = excluded.expires, state = CASE WHEN ` + postgresNotFenced + ` THEN excluded.state END`
)

var errNoRow = errors.New("the account has no row to lock")

// queue applies a contended batch with its account locked, for one round trip as a
// rule. It reports false if the account has no row, or if half of the pool is
// waiting for locks already.
func (pg *postgres) queue(ctx context.Context, c *conn, b *recordstore.Batch) (queued bool, err error) {
	waiting := int(pg.queueing.Add(1))
	defer pg.queueing.Add(-1)
	if size := pg.db.Stats().MaxOpenConnections; size > 0 && waiting > size/2 {
		return false, nil
	}
	b.Certain = false
	tx := &postgresTx{pg: pg, ctx: ctx, conn: c, batch: b}
	if err = b.Apply(tx); err != nil {
		b.Certain = true
	} else {
		_, err = pg.send(ctx, c, append(tx.writes, statement{sql: `COMMIT`})...)
		b.Certain = rolledBack(err)
	}
	if err != nil {
		c.rollBack(ctx)
	}
	return !errors.Is(err, errNoRow), err
}

// A postgresTx is a [recordstore.Tx] for one account.
type postgresTx struct {
	pg     *postgres
	ctx    context.Context
	conn   *conn
	batch  *recordstore.Batch
	locked bool
	writes []statement // to send with the commit
}

// Load implements [recordstore.Tx]. The first call locks the account's own row. Later
// ones are statements of their own, and so see all that was committed in the wait.
func (tx *postgresTx) Load(keys []recordstore.Key) ([]string, error) {
	statements := []statement{{tx.pg.load, keyArgs(keys)}}
	if !tx.locked {
		statements = []statement{{sql: postgresBegin}, {tx.pg.lock, statements[0].args}}
	}
	found, err := tx.pg.ask(tx.ctx, tx.conn, tx.batch, statements...)
	if err != nil {
		return nil, err
	}
	if !tx.locked && found[1] == "" {
		return nil, errNoRow
	}
	tx.locked = true
	values := make([]string, len(keys))
	for i := range values {
		values[i] = found[i+1]
	}
	return values, nil
}

// Save implements [recordstore.Tx].
func (tx *postgresTx) Save(records []recordstore.Record) error {
	cs := make(columns, 5)
	for _, r := range records {
		cs.add(r.Limiter, r.Account, r.Part, r.Value, decimal(r.Expires))
	}
	tx.writes = append(tx.writes, statement{tx.pg.save, cs.args()})
	return nil
}
