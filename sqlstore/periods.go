package sqlstore

import (
	"context"
	"iter"
	"math"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

const pageRows = 500

// Periods implements planlimit.Store.
func (s *Store) Periods(ctx context.Context, q ledger.Query) iter.Seq2[ledger.Period, error] {
	return remote.Periods(q, named, func(page func([]ledger.Period) bool) error {
		// A period that closes between two pages moves to a later row of the same
		// account. So it cannot be missed, but may be met again.
		type periodID struct {
			count.ID
			end int64
		}
		seen, last := map[periodID]bool{}, rowKey{Account: q.Account, Part: ""}
		for from := ">="; ; from = ">" {
			var rows []*row
			err := whileBusy(ctx, func() (err error) { // a new connection to SQLite has no busy timeout
				rows, err = s.backend.readPage(ctx, &q, from, last)
				return err
			})
			if err != nil {
				return err
			}
			var periods []ledger.Period
			for _, r := range rows {
				if r.Account != last.Account {
					clear(seen)
				}
				if last = r.rowKey; r.Account == "" {
					continue
				}
				if err := r.load(r.stored); err != nil {
					return err
				}
				for _, quota := range r.quotas {
					if id := (periodID{quota.id, quota.End()}); !seen[id] {
						seen[id], periods = true, append(periods, quota.Record().Period(r.Account, quota.id))
					}
				}
			}
			if !page(periods) || len(rows) < pageRows {
				return nil
			}
		}
	})
}

// readPage reads the next rows from a key on, less closed periods that q rules out.
func (b *backend) readPage(ctx context.Context, q *ledger.Query, from string, key rowKey) ([]*row, error) {
	where := `(account, part) ` + from + ` ($2, $3)`
	if q.Account != "" {
		where = `account = $2 AND part ` + from + ` $3`
	}
	result, err := b.db.QueryContext(ctx, `
		SELECT account, part, state FROM planlimit_state
		WHERE limiter = $1 AND `+where+` AND (part < $4 OR part >= $5 AND part < $6)
		ORDER BY account, part LIMIT $7`,
		q.Limiter, key.Account, key.Part, closedPrefix, closedFrom(q.After), closedFrom(min(q.Through, math.MaxInt64-1)+1), pageRows)
	if err != nil {
		return nil, err
	}
	defer result.Close()
	var rows []*row
	for result.Next() {
		r := new(row)
		if err := result.Scan(&r.Account, &r.Part, &r.stored); err != nil {
			return nil, err
		}
		rows = append(rows, r)
	}
	return rows, result.Err()
}
