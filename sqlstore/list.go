package sqlstore

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/planlimit/planlimit/recordstore"
)

// stateOrDamaged reads a row's state. An empty one is damaged, and must not pass
// for a row that does not exist.
const stateOrDamaged = `coalesce(nullif(state, ''), '?')`

// list reads a page of a table.
func (c *conn) list(ctx context.Context, table string, p recordstore.Page) ([]recordstore.Record, error) {
	where := `(limiter, account, part) >= ($1, $2, $3)`
	if p.OneAccount {
		where = `limiter = $1 AND account = $2 AND part >= $3`
	} else if p.OneLimiter {
		where = `limiter = $1 AND (account, part) >= ($2, $3)`
	}
	conditions, args := []string{where}, []any{p.From.Limiter, p.From.Account, p.From.Part}
	for _, span := range p.Skip {
		args = append(args, span.From, span.To)
		conditions = append(conditions, fmt.Sprintf(`(part < $%d OR part >= $%d)`, len(args)-1, len(args)))
	}
	rows, err := c.query(ctx, `SELECT limiter, account, part, `+stateOrDamaged+`, expires FROM `+table+`
		WHERE `+strings.Join(conditions, ` AND `)+` ORDER BY limiter, account, part LIMIT `+strconv.Itoa(p.Size), args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var records []recordstore.Record
	for rows.Next() {
		var r recordstore.Record
		if err := rows.Scan(&r.Limiter, &r.Account, &r.Part, &r.Value, &r.Expires); err != nil {
			return nil, err
		}
		records = append(records, r)
	}
	return records, rows.Err()
}
