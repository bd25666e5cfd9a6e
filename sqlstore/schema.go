package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"
)

const version = 1

// migrate creates the tables unless they are there. If they are, it writes
// nothing, so it needs no right to create.
func (b *backend) migrate(ctx context.Context) error {
	const readVersion = `SELECT version FROM planlimit_schema`
	var stored int
	if err := b.db.QueryRowContext(ctx, readVersion).Scan(&stored); err == nil {
		return checkVersion(stored)
	}
	tx, err := b.begin(ctx, b.db)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := execAll(ctx, tx, b.lockSchema, `CREATE TABLE IF NOT EXISTS planlimit_schema (version integer NOT NULL)`); err != nil {
		return err
	}
	switch err := tx.QueryRowContext(ctx, readVersion).Scan(&stored); {
	case err == nil:
		return checkVersion(stored) // another replica was first
	case !errors.Is(err, sql.ErrNoRows):
		return err
	}
	if err := execAll(ctx, tx, b.schema...); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `INSERT INTO planlimit_schema VALUES ($1)`, version); err != nil {
		return err
	}
	return tx.Commit()
}

func checkVersion(stored int) error {
	if stored != version {
		return fmt.Errorf("the tables are in format %d, and this release reads format %d", stored, version)
	}
	return nil
}

func execAll(ctx context.Context, tx transaction, statements ...string) error {
	for _, statement := range statements {
		if statement == "" {
			continue
		}
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("creating the tables: %w", err)
		}
	}
	return nil
}

// pruneRows is few enough not to hold up the requests that wait behind it.
const pruneRows = 500

// Prune implements [remote.Backend].
func (b *backend) Prune(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	tx, err := b.begin(ctx, b.db)
	if err != nil {
		return 0, err
	}
	defer func() { _ = tx.Rollback() }()
	result, err := tx.ExecContext(ctx, b.prune, pruneRows)
	if err != nil {
		return 0, err
	}
	rest := 10 * time.Second
	if pruned, _ := result.RowsAffected(); pruned == pruneRows {
		rest = 5 * time.Millisecond
	}
	return rest, tx.Commit()
}
