package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/planlimit/planlimit/recordstore"
)

const (
	postgresNumberedKeys = ` FROM unnest(` + postgresKeys + `) WITH ORDINALITY AS k(l, a, p, n)`
	postgresThenClock    = ` UNION ALL SELECT 0, ` + postgresClock + `::text`

	postgresLoad = `SELECT n, (SELECT ` + stateOrDamaged + ` ` + postgresRow + `)` + postgresNumberedKeys + postgresThenClock

	// Those who wait for a row are woken all together, in no order. An advisory lock
	// makes them take turns. The last setting frees the account of a replica that freezes.
	postgresLock = `SELECT n, (SELECT ` + stateOrDamaged + ` ` + postgresRow + ` FOR UPDATE)` + postgresNumberedKeys + `
		WHERE n > 1 OR concat(` + postgresDurable + `,
			set_config('lock_timeout', '1s', true), set_config('idle_in_transaction_session_timeout', '1s', true),
			pg_advisory_xact_lock({class}, hashtext(l || a))) <> ''` + postgresThenClock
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
	var sent bool
	err = c.transact(ctx, `BEGIN ISOLATION LEVEL READ COMMITTED`, func() error {
		if err := b.Apply(tx); err != nil {
			return err
		}
		sent = true
		return c.exec(ctx, tx.writes+`COMMIT`)
	})
	b.Certain = !sent || rolledBack(err)
	return !errors.Is(err, errNoRow), err
}

// A postgresTx is a [recordstore.Tx] for one account.
type postgresTx struct {
	pg     *postgres
	ctx    context.Context
	conn   *conn
	batch  *recordstore.Batch
	locked bool
	writes string // statements to send with the commit
}

// Load implements [recordstore.Tx]. The first call locks the account's own row. Later
// ones are statements of their own, and so see all that was committed in the wait.
func (tx *postgresTx) Load(keys []recordstore.Key) ([]string, error) {
	query := tx.pg.lock
	if tx.locked {
		query = tx.pg.load
	}
	found, err := tx.pg.read(tx.ctx, tx.conn, query, keys, tx.batch)
	if err != nil {
		return nil, err
	}
	if !tx.locked && !found[0].Valid {
		return nil, errNoRow
	}
	tx.locked = true
	values := make([]string, len(keys))
	for i := range found {
		values[i] = found[i].String
	}
	return values, nil
}

// Save implements [recordstore.Tx]. Only statements without parameters can share a
// round trip with the commit, so the values are quoted.
func (tx *postgresTx) Save(records []recordstore.Record) error {
	var saved, deleted []string
	for _, r := range records {
		key := quote(r.Limiter) + `, ` + quote(r.Account) + `, ` + quote(r.Part)
		if r.Value == "" {
			deleted = append(deleted, `(`+key+`)`)
		} else {
			saved = append(saved, fmt.Sprintf(`(%s, %s, %d)`, key, quote(r.Value), r.Expires))
		}
	}
	if deleted != nil {
		tx.writes += `DELETE FROM ` + tx.pg.table + ` WHERE (limiter, account, part) IN (VALUES ` + strings.Join(deleted, `, `) + `);`
	}
	if saved != nil {
		tx.writes += `INSERT INTO ` + tx.pg.table + ` AS t VALUES ` + strings.Join(saved, `, `) + `
			ON CONFLICT (limiter, account, part) DO UPDATE
			SET expires = excluded.expires, state = CASE WHEN ` + postgresNotFenced + ` THEN excluded.state END;`
	}
	return nil
}
