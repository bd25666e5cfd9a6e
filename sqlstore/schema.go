package sqlstore

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
)

// format is what this release stores. The one row of planlimit_schema has two
// numbers: format is that of the tables, and version the oldest whose readers can
// share them. Format 1 has only the second, and requires it to be 1.
const format = 2

// A schema is the statements that make and inspect the tables.
type schema struct {
	begin      string // a transaction that keeps replicas that start together apart
	exists     string // whether planlimit_schema does
	table      string // its name
	migrations [format]string
}

// stored returns the format of the tables, or zero if there are none.
func (s *schema) stored(ctx context.Context, c *conn) (stored int, err error) {
	var exists bool
	if err := c.queryRow(ctx, s.exists, &exists); err != nil || !exists {
		return 0, err
	}
	// The subquery finds the table's column if it has one, and otherwise the default.
	var version int
	query := `SELECT (SELECT version FROM ` + s.table + `), (SELECT format FROM ` + s.table + `) FROM (SELECT 1 AS format) AS first`
	if err := c.queryRow(ctx, query, &version, &stored); err != nil {
		return 0, fmt.Errorf("reading planlimit_schema: %w", err)
	}
	if version < 1 || version > format {
		return 0, fmt.Errorf("the tables are in format %d, and this release reads formats 1 to %d", version, format)
	}
	return stored, nil
}

// migrate makes the tables or brings them up to date. If they are, it writes
// nothing, so it needs no right to create. A migration from format 1 changes only
// the view, so the store can go on without it, and logs what is missing.
func (s *schema) migrate(ctx context.Context, c *conn, logger *slog.Logger) error {
	stored, err := s.stored(ctx, c)
	if err != nil || stored >= format {
		return err
	}
	if err = s.upgrade(ctx, c); err != nil {
		c.rollBack(ctx)
	}
	if err != nil && stored == 0 {
		return fmt.Errorf("creating the tables: %w", err)
	}
	if err != nil {
		cmp.Or(logger, slog.Default()).ErrorContext(ctx,
			"planlimit: the view planlimit_usage is out of date, and still shows shadow limiters: start the store once as its owner", "error", err)
	}
	return ctx.Err()
}

func (s *schema) upgrade(ctx context.Context, c *conn) error {
	if err := whileBusy(ctx, func() error { return c.exec(ctx, s.begin) }); err != nil {
		return err
	}
	stored, err := s.stored(ctx, c) // another replica may have been first
	for ; err == nil && stored < format; stored++ {
		err = c.exec(ctx, s.migrations[stored])
	}
	if err != nil {
		return err
	}
	return c.exec(ctx, `COMMIT`)
}
