package sqlstore

import (
	"context"
	"database/sql"
	"slices"
	"strconv"
	"strings"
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
// It returns the server's time as row zero, and the rows of the changes that lost.
const postgresSwap = `
	WITH clock AS MATERIALIZED (
		SELECT ` + postgresClock + ` AS now, set_config('lock_timeout', '20ms', true), ` + postgresDurable + `),
	steps AS MATERIALIZED (
		SELECT n, c::int, l, a, p, old, new, e::bigint, tid, coalesce(stored, '') AS stored
		FROM unnest(` + postgresKeys + `, ` + column4 + `, ` + column5 + `, ` + column6 + `, ` + column7 + `)
			WITH ORDINALITY AS k(l, a, p, c, old, new, e, n)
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
	deleted AS (DELETE FROM {table} WHERE ctid = ANY (ARRAY(SELECT tid FROM won WHERE new = '')))
	SELECT 0, now::text FROM clock
	UNION ALL SELECT n, stored FROM steps WHERE c = ANY (ARRAY(SELECT c FROM lost))`

// A parameter is a column, with a newline before each value. The server splits that
// faster than any array. Behind a subquery its length cannot tempt the server to
// plan each statement afresh.
const (
	split   = `(string_to_array((SELECT $`
	splitBy = `::text), E'\n'))[2:]`

	postgresKeys = split + `1` + splitBy + `, ` + split + `2` + splitBy + `, ` + split + `3` + splitBy
	column4      = split + `4` + splitBy
	column5      = split + `5` + splitBy
	column6      = split + `6` + splitBy
	column7      = split + `7` + splitBy

	postgresRow       = `FROM {table} WHERE limiter = l AND account = a AND part = p`
	postgresClock     = `(date_part('epoch', clock_timestamp()) * 1000000)::bigint`
	postgresNotFenced = `t.state <> '` + recordstore.Fenced + `'`
)

// columns are the text parameters of a statement.
type columns []strings.Builder

func (cs columns) add(values ...string) {
	for i, value := range values {
		cs[i].WriteByte('\n')
		cs[i].WriteString(strings.ReplaceAll(value, "\n", "?")) // only a damaged state has any
	}
}

func (cs columns) args(more ...any) []any {
	args := make([]any, len(cs), len(cs)+len(more))
	for i := range cs {
		args[i] = cs[i].String()
	}
	return append(args, more...)
}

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
func rolledBack(err error) bool { return hasState(err, "2", "3", "42", "53", "55") }

// check carries out a batch that writes nothing.
func (pg *postgres) check(ctx context.Context, c *conn, b *recordstore.Batch) error {
	var keys []recordstore.Key
	for _, change := range b.Changes {
		for i := range change.Steps {
			keys = append(keys, change.Steps[i].Key)
		}
	}
	found, err := pg.read(ctx, c, pg.load, keys, b)
	if err != nil {
		return err
	}
	for _, change := range b.Changes {
		change.Applied = !b.Now.Before(b.From.Truncate(time.Microsecond)) && !b.Now.After(b.Until)
		for i := range change.Steps {
			s := &change.Steps[i]
			change.Applied, s.Old = change.Applied && s.Old == found[i].String, found[i].String
		}
		found = found[len(change.Steps):]
	}
	return nil
}

// read runs a query for the states of keys.
func (pg *postgres) read(ctx context.Context, c *conn, query string, keys []recordstore.Key, b *recordstore.Batch) ([]sql.NullString, error) {
	cs := make(columns, 3)
	for _, k := range keys {
		cs.add(k.Limiter, k.Account, k.Part)
	}
	rows, err := pg.often(ctx, c, query, cs.args()...)
	if err != nil {
		return nil, err
	}
	return scanNumbered(rows, len(keys), b)
}

func (pg *postgres) swapAtOnce(ctx context.Context, c *conn, b *recordstore.Batch) error {
	steps, cs := 0, make(columns, 7)
	for i, change := range b.Changes {
		for _, s := range change.Steps {
			value, expires := "", "-1"
			if s.Write {
				value, expires = s.Value, strconv.FormatInt(s.Expires, 10)
			}
			cs.add(s.Limiter, s.Account, s.Part, strconv.Itoa(i), s.Old, value, expires)
			steps++
		}
	}
	rows, err := pg.often(ctx, c, pg.swap,
		cs.args(b.From.UnixMicro(), b.Until.UnixMicro(), b.Receipt.Part, b.Receipt.Value, b.Receipt.Expires)...)
	if err != nil {
		return err
	}
	found, err := scanNumbered(rows, steps, b)
	if err != nil {
		return err
	}
	for _, change := range b.Changes {
		change.Applied = !found[0].Valid
		for i := 0; i < len(change.Steps) && !change.Applied; i++ {
			change.Steps[i].Old = found[i].String
		}
		found = found[len(change.Steps):]
	}
	return nil
}

// scanNumbered returns the states of rows 1 to n, of which any may be missing, and
// sets b.Now from row zero.
func scanNumbered(rows *sql.Rows, n int, b *recordstore.Batch) ([]sql.NullString, error) {
	defer rows.Close()
	states := make([]sql.NullString, n+1)
	var (
		i     int64
		state sql.NullString
	)
	for rows.Next() {
		if err := rows.Scan(&i, &state); err != nil {
			return nil, err
		}
		states[i] = state
	}
	if err := rows.Err(); err != nil {
		return nil, err
	}
	micros, err := strconv.ParseInt(states[0].String, 10, 64)
	b.Now = time.UnixMicro(micros)
	return states[1:], err
}
