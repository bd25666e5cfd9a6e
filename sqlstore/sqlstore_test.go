package sqlstore_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/remotetest"
	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/sqlstore"
	"github.com/planlimit/planlimit/storetest"
)

func TestMain(m *testing.M) { remotetest.Main(m, connect) }

// A database is the path of a SQLite file, or the URL of a PostgreSQL schema.
type database string

func sqliteFile(t *testing.T) database { return database(filepath.Join(t.TempDir(), "usage.db")) }

// newSchema returns an empty part of a server, which takes a second to start.
func newSchema(t *testing.T, server *testserver.Server) database {
	whole, schema := database(testserver.PostgresURL(server.Addr)), "s"+strings.ToLower(rand.Text())
	exec(t, whole.connect(t), "CREATE SCHEMA "+schema)
	return whole + database("&search_path="+schema)
}

func (d database) driver() string {
	if strings.HasPrefix(string(d), "postgres://") {
		return "pgx"
	}
	return "sqlite"
}

// connect opens the database with its driver's defaults.
func (d database) connect(t *testing.T) *sql.DB {
	t.Helper()
	db, err := sql.Open(d.driver(), string(d))
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func (d database) newStore(ctx context.Context, db *sql.DB, opts ...sqlstore.Option) (*sqlstore.Store, error) {
	if d.driver() == "sqlite" {
		return sqlstore.NewSQLite(ctx, db, opts...)
	}
	return sqlstore.NewPostgres(ctx, db, opts...)
}

func (d database) openOn(t *testing.T, db *sql.DB) *sqlstore.Store {
	t.Helper()
	store, err := d.newStore(t.Context(), db)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

func (d database) open(t *testing.T) *sqlstore.Store {
	t.Helper()
	return d.openOn(t, d.connect(t))
}

func connect(ctx context.Context, source string, logger *slog.Logger) (remotetest.Store, io.Closer, error) {
	d := database(source)
	db, err := sql.Open(d.driver(), source)
	if err != nil {
		return nil, nil, err
	}
	store, err := d.newStore(ctx, db, sqlstore.WithLogger(logger))
	return store, db, err
}

func exec(t *testing.T, db *sql.DB, statement string, args ...any) {
	t.Helper()
	_, err := db.ExecContext(t.Context(), statement, args...)
	require.NoError(t, err)
}

// column returns the one column of a query.
func column[T string | int](t *testing.T, db *sql.DB, query string) (values []T) {
	t.Helper()
	rows, err := db.QueryContext(t.Context(), query)
	require.NoError(t, err)
	defer rows.Close()
	for rows.Next() {
		var value T
		require.NoError(t, rows.Scan(&value))
		values = append(values, value)
	}
	require.NoError(t, rows.Err())
	return values
}

type test struct {
	says  string
	check func(*testing.T, database)
}

// onEither is the tests for both kinds of database. Each gets an empty one.
var onEither = []test{
	{"conformance", func(t *testing.T, d database) {
		storetest.Run(t, func(t *testing.T) planlimit.Store { return d.open(t) })
	}},
	{"replicas start together", replicasStartTogether},
	{"an unknown version is an error", unknownVersion},
	{"format 1 is read whole", readsFormat1},
	{"format 2 is read whole", readsFormat2},
	{"format 2 is what is written", writesFormat2},
	{"the view has labels, grants and what is included", viewShowsFormat2},
	{"the view leaves out shadow limiters", viewLeavesOutShadows},
	{"replicas of formats 1 and 2 count together", oldAndNewCountTogether},
	{"a replica of format 1 rejects what it would miscount", oldRejectsNewFeatures},
	{"an erased account leaves its name nowhere", erases},
	{"a busy account is exact across replicas", busyAccountIsExact},
	{"a full pool is named as the cause", fullPoolIsNamed},
	{"a missing table is no outage", missingTableIsRejected},
	{"what is written is read", readsWhatItWrites},
	{"the view shows every period", viewShowsPeriods},
	{"invoices under load refuse nothing", invoicesUnderLoad},
	{"a damaged row fails alone", damagedRowFailsAlone},
	{"replicas do not deadlock", replicasDoNotDeadlock},
	{"one connection is enough", oneConnection},
	{"only what has expired is pruned", prunes},
	{"keys are stored as digests", storesNoKey},
}

func TestSQLite(t *testing.T) {
	t.Parallel()
	for _, test := range append(onEither, onSQLite...) {
		t.Run(test.says, func(t *testing.T) { test.check(t, sqliteFile(t)) })
	}
}

func TestPostgres(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t)
	for _, test := range slices.Concat(onEither, onPostgres, onPostgresServer) {
		t.Run(test.says, func(t *testing.T) { test.check(t, newSchema(t, server)) })
	}
}

func postgresTarget(t *testing.T) remotetest.Target {
	return remotetest.Target{
		Open: connect, Server: testserver.Postgres(t), Source: testserver.PostgresURL,
		Write: []string{"q month"},
	}
}

func TestFaultsOnSQLite(t *testing.T) {
	remotetest.Run(t, remotetest.Target{Open: connect, File: string(sqliteFile(t))})
}

func TestFaultsOnPostgres(t *testing.T) { remotetest.Run(t, postgresTarget(t)) }

func TestPostgresRestart(t *testing.T) {
	t.Parallel()
	remotetest.Restart(t, postgresTarget(t))
}

func TestNewRefusesUnfitDatabases(t *testing.T) {
	_, err := sqlstore.NewSQLite(t.Context(), nil)
	assert.ErrorContains(t, err, "nil")
	_, err = sqlstore.NewPostgres(t.Context(), nil)
	assert.ErrorContains(t, err, "nil")

	_, err = sqlstore.NewSQLite(t.Context(), database(":memory:").connect(t))
	assert.ErrorContains(t, err, "use the memory store", "each connection would have counts of its own")
	_, err = sqlstore.NewPostgres(t.Context(), database(testserver.PostgresURL(testserver.FreeAddr(t))).connect(t))
	assert.ErrorContains(t, err, "refused", "the tables cannot be checked while the server is down")
}
