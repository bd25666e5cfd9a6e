package sqlstore_test

import (
	"context"
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/sqlstore"
	"github.com/planlimit/planlimit/storetest"
)

// A database is where to find one: a driver and its data source name.
type database struct{ driver, source string }

func sqliteFile(t *testing.T) database {
	return database{"sqlite", filepath.Join(t.TempDir(), "usage.db")}
}

func postgresAt(addr string) database { return database{"pgx", testserver.PostgresURL(addr)} }

func onEach(t *testing.T, test func(*testing.T, database)) {
	t.Run("SQLite", func(t *testing.T) { test(t, sqliteFile(t)) })
	t.Run("PostgreSQL", func(t *testing.T) { test(t, postgresAt(testserver.Postgres(t).Addr)) })
}

// connect opens the database with its driver's defaults.
func (d database) connect(t *testing.T) *sql.DB {
	t.Helper()
	db, err := sql.Open(d.driver, d.source)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func (d database) newStore(ctx context.Context, db *sql.DB) (*sqlstore.Store, error) {
	if d.driver == "sqlite" {
		return sqlstore.NewSQLite(ctx, db)
	}
	return sqlstore.NewPostgres(ctx, db)
}

func (d database) open(t *testing.T) *sqlstore.Store {
	t.Helper()
	store, err := d.newStore(t.Context(), d.connect(t))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

func TestConformance(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		storetest.Run(t, func(t *testing.T) planlimit.Store { return d.open(t) })
	})
}
