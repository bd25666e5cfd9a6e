package sqlstore

import (
	"context"
	"database/sql"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A statement is one that decisions run. Its rows, if any, are a number and a text.
type statement struct {
	sql  string
	args []string
}

// A reply is the text of each row by its number. Row zero is the server's clock.
type reply map[int]string

func (r reply) now() (time.Time, error) {
	micros, err := strconv.ParseInt(r[0], 10, 64)
	return time.UnixMicro(micros), err
}

type pgxConn interface{ Conn() *pgx.Conn }

// setUpPostgres finds out whether the driver is pgx, which unless told otherwise
// leaves every statement prepared in the server's session.
func setUpPostgres(_ context.Context, c *conn) error {
	return c.Raw(func(driverConn any) error {
		if _, ok := driverConn.(pgxConn); ok {
			c.unnamed = []any{pgx.QueryExecModeExec}
		}
		return nil
	})
}

// send runs statements until one fails, and tells how many are known to be done. With pgx
// they share one round trip.
func (pg *postgres) send(ctx context.Context, c *conn, statements ...statement) (r reply, done int, err error) {
	r = reply{}
	if c.unnamed != nil {
		err = c.Raw(func(driverConn any) error {
			done, err = pg.pipeline(ctx, driverConn.(pgxConn).Conn(), statements, r)
			return err
		})
		return r, done, err
	}
	for i, s := range statements {
		if err := sendOne(ctx, c, s, r); err != nil {
			return nil, i, err
		}
	}
	return r, len(statements), nil
}

// pipeline keeps statements prepared, unless a pooler has turned out to be in the way.
func (pg *postgres) pipeline(ctx context.Context, conn *pgx.Conn, statements []statement, r reply) (done int, err error) {
	var batch pgconn.Batch
	for _, s := range statements {
		args := make([][]byte, len(s.args))
		for i, arg := range s.args {
			args[i] = []byte(arg)
		}
		if len(args) == 0 || pg.pooled.Load() {
			batch.ExecParams(s.sql, args, nil, nil, nil)
			continue
		}
		prepared, err := conn.Prepare(ctx, s.sql, s.sql)
		if err != nil {
			return 0, err
		}
		batch.ExecPrepared(prepared.Name, args, nil, nil)
	}
	results, err := conn.PgConn().ExecBatch(ctx, &batch).ReadAll()
	for _, result := range results {
		if result.Err != nil {
			break
		}
		for _, row := range result.Rows {
			n, err := strconv.Atoi(string(row[0]))
			if err != nil {
				return done, err
			}
			r[n] = string(row[1])
		}
		done++
	}
	return done, err
}

func sendOne(ctx context.Context, c *conn, s statement, r reply) error {
	args := make([]any, len(s.args))
	for i, arg := range s.args {
		args[i] = arg
	}
	rows, err := c.QueryContext(ctx, s.sql, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var (
			n    int
			text sql.NullString
		)
		if err := rows.Scan(&n, &text); err != nil {
			return err
		}
		r[n] = text.String
	}
	return rows.Err()
}

// columns are parameters that hold a list of rows, with a newline before each value.
// The server splits that faster than any array.
type columns []strings.Builder

func (cs columns) add(values ...string) {
	for i, value := range values {
		cs[i].WriteByte('\n')
		cs[i].WriteString(strings.ReplaceAll(value, "\n", "?")) // only a damaged state has any
	}
}

func (cs columns) args(more ...string) []string {
	args := make([]string, len(cs), len(cs)+len(more))
	for i := range cs {
		args[i] = cs[i].String()
	}
	return append(args, more...)
}

// unnestColumns returns the table that the first n parameters hold. Behind a subquery
// their length cannot tempt the server to plan each statement afresh.
func unnestColumns(n int) string {
	arrays := make([]string, n)
	for i := range arrays {
		arrays[i] = `(string_to_array((SELECT $` + strconv.Itoa(i+1) + `::text), E'\n'))[2:]`
	}
	return `unnest(` + strings.Join(arrays, `, `) + `)`
}
