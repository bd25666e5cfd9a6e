package sqlstore

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/planlimit/planlimit/recordstore"
)

// postgresSwap carries out a batch in one statement, so it holds no lock across the
// network. It waits for none either: a change loses if a row that it writes is
// locked, or is no longer the version that the statement saw. An advisory lock
// stands in for that of an account's row that is yet to be made.
//
// A row that appears all the same, or a receipt that is fenced, makes the state null
// and so fails the whole statement.
//
// A plan that was made while the table was small scans all of it to delete, so EXISTS
// skips that where there is nothing to delete.
//
// It returns the server's time as row zero, and the rows of the changes that lost.
const postgresSwap = `
	WITH clock AS MATERIALIZED (
		SELECT ` + postgresClock + ` AS now, set_config('lock_timeout', '20ms', true), ` + postgresDurable + `),
	steps AS MATERIALIZED (
		SELECT n, c::int, l, a, p, old, new, e::bigint, tid, coalesce(stored, '') AS stored
		FROM {7 columns} WITH ORDINALITY AS k(l, a, p, c, old, new, e, n)
		LEFT JOIN LATERAL (SELECT ctid AS tid, ` + stateOrDamaged + ` AS stored ` + postgresRow + ` LIMIT 1) AS found ON true),
	lost AS MATERIALIZED (
		SELECT c FROM steps WHERE CASE
			WHEN (SELECT now NOT BETWEEN $8 AND $9 FROM clock) OR c = ANY (ARRAY(SELECT c FROM steps WHERE stored <> old)) THEN true
			WHEN e < 0 THEN false
			WHEN tid IS NOT NULL THEN tid IS DISTINCT FROM (SELECT ctid FROM {table} WHERE ctid = tid FOR UPDATE SKIP LOCKED)
			ELSE p = '' AND NOT pg_try_advisory_xact_lock({class}, hashtext(l || a) & 4095) END),
	won AS MATERIALIZED (SELECT * FROM steps WHERE e >= 0 AND c <> ALL (ARRAY(SELECT c FROM lost))),
	saved AS (
		INSERT INTO {table} AS t
		SELECT l, a, p, new, e FROM won WHERE new <> ''
		UNION ALL SELECT '', '', $10, $11 || string_agg(' ' || c, ''), $12::bigint FROM won HAVING $11 <> '' AND count(*) > 0
		ON CONFLICT (limiter, account, part) DO UPDATE SET expires = excluded.expires, state = CASE
			WHEN t.ctid = ANY (ARRAY(SELECT tid FROM won)) OR t.account = '' AND t.part = $10 AND ` + postgresNotFenced + ` THEN excluded.state END),
	deleted AS (DELETE FROM {table} WHERE EXISTS (SELECT FROM won WHERE new = '') AND ctid = ANY (ARRAY(SELECT tid FROM won WHERE new = '')))
	SELECT 0, now::text FROM clock
	UNION ALL SELECT n, stored FROM steps WHERE c = ANY (ARRAY(SELECT c FROM lost))`

const (
	postgresLoad = postgresStates + postgresThenClock

	postgresStates    = `SELECT n, (SELECT ` + stateOrDamaged + ` ` + postgresRow + `)` + postgresKeys
	postgresKeys      = ` FROM {3 columns} WITH ORDINALITY AS k(l, a, p, n)`
	postgresRow       = `FROM {table} WHERE limiter = l AND account = a AND part = p`
	postgresClock     = `(date_part('epoch', clock_timestamp()) * 1000000)::bigint`
	postgresThenClock = ` UNION ALL SELECT 0, ` + postgresClock + `::text`
	postgresNotFenced = `t.state <> '` + recordstore.Fenced + `'`
)

// Swap implements [recordstore.DB].
func (pg *postgres) Swap(ctx context.Context, b *recordstore.Batch) error {
	b.Certain = true // until a write is sent
	return pg.try(ctx, func(c *conn) error {
		if !slices.ContainsFunc(b.Changes, (*recordstore.Change).Writes) {
			return pg.check(ctx, c, b)
		}
		if b.Contended {
			if queued, err := pg.queue(ctx, c, b); queued {
				return err
			}
		}
		err := pg.swapAtOnce(ctx, c, b)
		b.Certain = rolledBack(err)
		return err
	})
}

// rolledBack reports whether err is one after which the server cannot have committed.
// Errors that end a session are not: a full disk, for one, may stop the server after
// the commit is in its log.
func rolledBack(err error) bool { return hasState(err, "22", "23", "25006", "26", "3", "42", "55") }

// check carries out a batch that writes nothing.
func (pg *postgres) check(ctx context.Context, c *conn, b *recordstore.Batch) error {
	found, err := pg.ask(ctx, c, b, statement{pg.load, keyArgs(b.Keys())})
	if err != nil {
		return err
	}
	n := 1
	for _, change := range b.Changes {
		change.Applied = !b.Now.Before(b.From.Truncate(time.Microsecond)) && !b.Now.After(b.Until)
		for i := range change.Steps {
			s := &change.Steps[i]
			change.Applied, s.Old = change.Applied && s.Old == found[n], found[n]
			n++
		}
	}
	return nil
}

func keyArgs(keys []recordstore.Key) []string {
	cs := make(columns, 3)
	for _, k := range keys {
		cs.add(k.Limiter, k.Account, k.Part)
	}
	return cs.args()
}

// ask sends statements, and gives b the time that they return.
func (pg *postgres) ask(ctx context.Context, c *conn, b *recordstore.Batch, statements ...statement) (reply, error) {
	r, _, err := pg.send(ctx, c, statements...)
	if err == nil {
		b.Now, err = r.now()
	}
	return r, err
}

func (pg *postgres) swapAtOnce(ctx context.Context, c *conn, b *recordstore.Batch) error {
	cs := make(columns, 7)
	for i, change := range b.Changes {
		for _, s := range change.Steps {
			value, expires := "", "-1"
			if s.Write {
				value, expires = s.Value, decimal(s.Expires)
			}
			cs.add(s.Limiter, s.Account, s.Part, strconv.Itoa(i), s.Old, value, expires)
		}
	}
	args := cs.args(decimal(b.From.UnixMicro()), decimal(b.Until.UnixMicro()), b.Receipt.Part, b.Receipt.Value, decimal(b.Receipt.Expires))
	found, err := pg.ask(ctx, c, b, statement{pg.swap, args})
	if err != nil {
		return err
	}
	n := 1
	for _, change := range b.Changes {
		_, lost := found[n]
		for i := 0; lost && i < len(change.Steps); i++ {
			change.Steps[i].Old = found[n+i]
		}
		change.Applied, n = !lost, n+len(change.Steps)
	}
	return nil
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }
