package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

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

	// The other rows take a statement of their own, to see those that were made in the wait.
	// It leaves out the account's row, which is locked only if the first has found it.
	postgresLoadRest = postgresStates + ` WHERE n > 1` + postgresThenClock

	// $6 says that postgresFlush follows, so that the commit need not wait for the disk.
	postgresSave = `
		WITH records AS (SELECT * FROM {5 columns} AS k(l, a, p, new, e)),
		deleted AS (DELETE FROM {table} WHERE ctid = ANY (ARRAY(SELECT (SELECT ctid ` + postgresRow + `) FROM records WHERE new = '')))
		INSERT INTO {table} AS t SELECT l, a, p, new, e::bigint FROM records
		WHERE new <> '' AND CASE WHEN $6::boolean THEN set_config('synchronous_commit', 'off', true) <> '' ELSE true END
		ON CONFLICT (limiter, account, part) DO UPDATE
		SET expires = excluded.expires, state = CASE WHEN ` + postgresNotFenced + ` THEN excluded.state END`

	// postgresFlush makes earlier commits durable, on standbys too, and returns a receipt.
	// Locking that is a write to the server's log, so this commit waits for all before it.
	postgresFlush = `SELECT 1, state FROM {table}
		WHERE limiter = '' AND account = '' AND part = $1 AND concat(` + postgresDurable + `) IS NOT NULL FOR UPDATE`
)

var (
	errNoRow     = errors.New("the account has no row to lock")
	errNoReceipt = errors.New("the server no longer has its receipt")
)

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
		err = tx.commit()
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
	early  bool        // the commit does not wait for the disk
}

// Load implements [recordstore.Tx]. The first call locks the account's own row, which is
// the first key.
func (tx *postgresTx) Load(keys []recordstore.Key) ([]string, error) {
	var statements []statement
	switch begin, all := (statement{sql: postgresBegin}), keyArgs(keys); {
	case tx.locked:
		statements = []statement{{tx.pg.load, all}}
	case len(keys) == 2 && keys[1] == tx.batch.Receipt.Key: // which spares a statement, and without pgx a trip
		statements = []statement{begin, {tx.pg.lock, all}}
	default:
		statements = []statement{begin, {tx.pg.lock, keyArgs(keys[:1])}, {tx.pg.loadRest, all}}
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
	tx.early = tx.batch.MayShowEarly()
	tx.writes = append(tx.writes, statement{tx.pg.save, cs.args(strconv.FormatBool(tx.early))})
	return nil
}

// commit returns once the writes are durable. If it may, it frees the account first, so
// that the next replica's turn overlaps with the wait for the disk.
func (tx *postgresTx) commit() error {
	statements, receipt := slices.Concat(tx.writes, []statement{{sql: `COMMIT`}}), &tx.batch.Receipt
	if !tx.early {
		_, _, err := tx.pg.send(tx.ctx, tx.conn, statements...)
		return err
	}
	r, done, err := tx.pg.send(tx.ctx, tx.conn, append(statements, statement{tx.pg.flush, []string{receipt.Part}})...)
	if err == nil && !strings.HasPrefix(r[1], receipt.Value+" ") {
		err = errNoReceipt // a pooler has hidden a crash
	}
	if err != nil && done >= len(statements) {
		// Not wrapped, since its code would say that nothing was written.
		return fmt.Errorf("waiting for a commit to reach the disk: %s", err.Error())
	}
	return err
}
