package sqlstore

import (
	"context"
	"database/sql"
	"slices"
	"time"
)

// lockAndLoad locks the accounts of books and loads the rows that their jobs
// need. It returns the time, read once all locks are held. A book with a
// malformed row is left with an error.
func (b *backend) lockAndLoad(ctx context.Context, tx transaction, books []*book, patience time.Duration) (time.Time, error) {
	// Every transaction locks in this order, so none can deadlock.
	slices.SortFunc(books, func(a, b *book) int { return compareKeys(a.own().rowKey, b.own().rowKey) })
	keys := make([]line, len(books))
	for i, book := range books {
		keys[i].rowKey = book.own().rowKey
	}
	states, now, err := b.lock(ctx, tx, keys, patience)
	if err != nil {
		return now, err
	}

	var rows []*row
	var owners []*book
	keys = keys[:0]
	for i, book := range books {
		if states[i].Valid {
			book.err = book.own().load(states[i].String)
		}
		for _, r := range book.addRows() {
			rows, owners, keys = append(rows, r), append(owners, book), append(keys, line{rowKey: r.rowKey})
		}
	}
	if len(rows) == 0 {
		return now, nil
	}
	states, now, err = b.read(ctx, tx, b.load, b.args(keys, false))
	for i, state := range states {
		if state.Valid && owners[i].err == nil {
			owners[i].err = rows[i].load(state.String)
		}
	}
	return now, err
}

// lock locks rows, which are in order, and returns their states and the time.
func (b *backend) lock(ctx context.Context, tx transaction, keys []line, patience time.Duration) ([]sql.NullString, time.Time, error) {
	if b.lockRows == "" {
		return b.read(ctx, tx, b.load, b.args(keys, false))
	}
	states, now, err := b.read(ctx, tx, b.lockRows, append(b.args(keys, false), patience.String()))
	var missing []line
	for i, state := range states {
		if !state.Valid {
			missing = append(missing, keys[i])
		}
	}
	if err != nil || missing == nil {
		return states, now, err
	}

	// A row must exist to be locked. Making it comes out of order, so a
	// transaction that holds other locks does not wait for that.
	if len(missing) < len(keys) {
		patience = searchPatience
	}
	if _, err := tx.ExecContext(ctx, b.createRows, append(b.args(missing, false), patience.String())...); err != nil {
		return nil, now, err
	}
	made, now, err := b.read(ctx, tx, b.load, b.args(missing, false)) // perhaps by another replica
	for i := range states {
		if !states[i].Valid && len(made) > 0 {
			states[i], made = made[0], made[1:]
		}
	}
	return states, now, err
}

// read runs a query for states, which are null for rows that do not exist.
func (b *backend) read(ctx context.Context, tx transaction, query string, args []any) (states []sql.NullString, now time.Time, err error) {
	result, err := tx.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, now, err
	}
	defer result.Close()
	var state sql.NullString
	var micros sql.NullInt64
	for result.Next() {
		if err := result.Scan(&state, &micros); err != nil {
			return nil, now, err
		}
		states = append(states, state)
	}
	if now = time.Now(); micros.Valid {
		now = time.UnixMicro(micros.Int64)
	}
	return states, now, result.Err()
}
