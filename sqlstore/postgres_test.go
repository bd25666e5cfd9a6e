package sqlstore_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"database/sql"
	"database/sql/driver"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/remotetest"
	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/ledger"
	"github.com/planlimit/planlimit/sqlstore"
)

func (d database) url(t *testing.T) *url.URL {
	u, err := url.Parse(string(d))
	require.NoError(t, err)
	return u
}

func (d database) schema(t *testing.T) string { return d.url(t).Query().Get("search_path") }

// needsInvokerViews skips a test where a view cannot run with its reader's rights.
func (d database) needsInvokerViews(t *testing.T) {
	if d.driver() == "pgx" && column[int](t, d.connect(t), `SHOW server_version_num`)[0] < 15_00_00 {
		t.Skip("security_invoker needs PostgreSQL 15")
	}
}

// proxied returns d a millisecond away.
func (d database) proxied(t *testing.T) (database, *testserver.Proxy) {
	u := d.url(t)
	proxy := testserver.NewProxy(t, u.Host)
	proxy.SetDelay(time.Millisecond)
	u.Host = proxy.Addr
	return database(u.String()), proxy
}

// as returns d for a new role that has only the given privileges, besides the schema's use.
func (d database) as(t *testing.T, privileges ...string) database {
	db, role := d.connect(t), "r"+strings.ToLower(rand.Text())
	exec(t, db, `CREATE ROLE `+role+` LOGIN; GRANT USAGE ON SCHEMA `+d.schema(t)+` TO `+role)
	for _, privilege := range privileges {
		exec(t, db, `GRANT `+privilege+` TO `+role)
	}
	u := d.url(t)
	u.User = url.User(role)
	return database(u.String())
}

// These are all that the store needs, once its tables are there.
const (
	readSchema = `SELECT ON planlimit_schema`
	writeState = `SELECT, INSERT, UPDATE, DELETE ON planlimit_state`
)

// queuedWrite is the proxy's trigger for the write of an account that has queued.
const queuedWrite = "COMMIT\x00"

// loadBusy has replicas fight over the account "busy".
func loadBusy(t *testing.T, replicas ...*remotetest.Service) *remotetest.Load {
	return remotetest.StartLoad(t, 4*len(replicas), func(i int) int { return replicas[i%len(replicas)].Status("busy") })
}

var onPostgresServer = []test{
	{"a decision is one round trip, or two after another replica's", func(t *testing.T, d database) {
		near, proxy := d.proxied(t)
		s := generousService(t, near.open(t))
		other := s.On(d.open(t))
		sent := proxy.Watch("acme")
		// A stalled machine can make a decision too late, which costs a further trip.
		fewest := func(before func()) int64 {
			fewest := int64(100)
			for range 5 {
				before()
				sent.Store(0)
				require.Equal(t, http.StatusOK, s.Status("acme"))
				fewest = min(fewest, sent.Load())
			}
			return fewest
		}
		assert.EqualValues(t, 1, fewest(func() {}))
		assert.EqualValues(t, 2, fewest(func() { other.Status("acme") }))
	}},
	{"a queued decision reads its grant in the trip that locks its account", func(t *testing.T, d database) {
		near, proxy := d.proxied(t)
		s, db := remotetest.NewService(t, near.open(t), planlimit.PerMonth(0)), d.connect(t)
		caller := remotetest.Caller("busy")
		caller.Grants = []planlimit.Grant{{ID: "gift", Limit: "month", Amount: 100}}
		decide := func() planlimit.Decision {
			decision, err := s.Decide(t.Context(), caller)
			assert.NoError(t, err)
			return decision
		}
		decide()
		holder, decided := leaveOpen(t, db, `SELECT FROM planlimit_state WHERE account = 'busy' FOR UPDATE`), make(chan planlimit.Decision)
		go func() { decided <- decide() }()
		awaitWaiter(t, db, "transactionid")
		sent := proxy.Watch("gift")
		_, err := holder.ExecContext(t.Context(), `
			DELETE FROM planlimit_state WHERE part = 'g: gift';
			INSERT INTO planlimit_state VALUES ('`+s.Name+`', 'busy', 'g: gift', 'g 50', 4000000000)`)
		require.NoError(t, err)
		require.NoError(t, holder.Commit())
		assert.EqualValues(t, 49, (<-decided).Usage[0].GrantsLeft, "it sees a row that was made while it waited")
		assert.EqualValues(t, 1, sent.Load(), "and then only writes")
	}},
	{"a late statement is decided again at the server's time", func(t *testing.T, d database) {
		store := d.open(t)
		charge := func(account string) time.Time {
			r := &ledger.Request{
				Account: account, Counts: make([]ledger.Count, 1),
				Charges: []ledger.Charge{{Kind: ledger.Window, Name: "hour", Amount: 1, Max: 9, Window: time.Hour}},
			}
			_, err := store.Charge(t.Context(), r)
			assert.NoError(t, err)
			return time.Unix(0, r.Counts[0].Expiry).Add(-time.Hour)
		}
		charge("first")
		blocker, counted := leaveOpen(t, d.connect(t), `LOCK planlimit_state`), make(chan time.Time)
		go func() { counted <- charge("acme") }()
		time.Sleep(1500 * time.Millisecond)
		released := time.Now()
		require.NoError(t, blocker.Rollback())
		assert.Greater(t, (<-counted).Sub(released), -time.Second)
	}},
	{"a refusal waits for no lock and takes none", func(t *testing.T, d database) {
		s := remotetest.NewService(t, d.open(t), planlimit.PerMonth(1))
		require.Equal(t, http.StatusOK, s.Status("acme"))
		other := s.On(d.open(t))
		writer := leaveOpen(t, d.connect(t), `SELECT FROM planlimit_state FOR UPDATE`)
		assert.Equal(t, http.StatusForbidden, other.Status("acme"), "from a replica that has not seen it")
		require.NoError(t, writer.Rollback())
		leaveOpen(t, d.connect(t), `LOCK planlimit_state IN EXCLUSIVE MODE`)
		assert.Equal(t, http.StatusForbidden, s.Status("acme"))
	}},
	{"a replica that freezes with a lock delays only that account, and briefly", queuedFault(testserver.HoldCommand)},
	{"a queued write whose reply is lost counts once", queuedFault(testserver.DropReply)},
	{"a queued write that is lost counts once", queuedFault(testserver.DropCommand)},
	{"a replica of format 1 that freezes while making a row stops no other account", func(t *testing.T, d database) {
		s := generousService(t, d.open(t))
		frozen := leaveOpen(t, d.connect(t), `INSERT INTO planlimit_state VALUES ('`+s.Name+`', 'new', '', '-', 0)`)
		blocked, neighbours := remotetest.StartLoad(t, 1, func(int) int { return s.Hasty().Status("new") }), loadAccounts(t, s, 8)
		blocked.Await(http.StatusServiceUnavailable, 3)
		neighbours.Await(http.StatusOK, 50)
		saw, served := blocked.Stop(), neighbours.Stop()
		assert.Equal(t, saw.Only(http.StatusServiceUnavailable), saw)
		assert.Equal(t, served, remotetest.Statuses{http.StatusOK: s.Used("")})
		require.NoError(t, frozen.Rollback())
		assert.Equal(t, http.StatusOK, s.Status("new"))
	}},
	{"a key that keeps hanging up costs the account's others nothing", func(t *testing.T, d database) {
		far, proxy := d.proxied(t)
		proxy.SetDelay(5 * time.Millisecond)
		store := far.open(t)
		s := generousService(t, store)
		impatient := s.With(planlimit.WithStoreTimeout(2 * time.Millisecond))
		hasty := remotetest.StartLoad(t, 4, func(int) int { return impatient.Status("acme.hasty") })
		others := remotetest.StartLoad(t, 2, func(i int) int { return s.Status("acme." + strconv.Itoa(i)) })
		hasty.Await(http.StatusServiceUnavailable, 20)
		others.Await(http.StatusOK, 40)
		served, lucky := others.Stop(), hasty.Stop()[http.StatusOK]
		require.NoError(t, store.Close())
		assert.Equal(t, served, remotetest.Statuses{http.StatusOK: s.Used("acme") - lucky})
	}},
	{"a slow link makes progress", func(t *testing.T, d database) {
		far, proxy := d.proxied(t)
		s := generousService(t, far.open(t))
		proxy.SetDelay(250 * time.Millisecond)
		assert.Equal(t, remotetest.Statuses{http.StatusOK: 2}, s.Statuses("acme", 2))
	}},
	{"a driver that is not pgx serves too", func(t *testing.T, d database) {
		open := func() *sqlstore.Store { return d.openWrapped(t, func(string) error { return nil }) }
		s := generousService(t, open())
		busy := loadBusy(t, s, s.On(open()), s.On(open()))
		busy.Await(http.StatusOK, 300)
		assert.Equal(t, busy.Stop(), remotetest.Statuses{http.StatusOK: s.Used("busy")})
		require.NoError(t, s.Erase(t.Context(), "busy"))
		assert.Zero(t, s.Used("busy"))
	}},
	{"a commit that ends in a panic of the server counts once", func(t *testing.T, d database) {
		var diskFills atomic.Bool
		store := d.openWrapped(t, func(query string) error {
			if strings.Contains(query, "INSERT") && diskFills.Swap(false) {
				return &pgconn.PgError{Severity: "PANIC", Code: "53100", Message: "could not fdatasync file"}
			}
			return nil
		})
		s := generousService(t, store)
		require.Equal(t, remotetest.Statuses{http.StatusOK: 5}, s.Statuses("acme", 5))
		refund := s.Refund("acme", 2)
		diskFills.Store(true)
		require.NoError(t, store.Adjust(t.Context(), refund))
		assert.Equal(t, 3, s.Used("acme"))
	}},
	{"a pooler that drops a connection over a statement's name is no outage", func(t *testing.T, d database) {
		var drops atomic.Bool
		s := generousService(t, d.openWrapped(t, func(query string) error {
			if strings.Contains(query, "unnest") && drops.Swap(false) { // as PgBouncer 1.21 does
				return &pgconn.PgError{Severity: "FATAL", Code: "08P01", Message: "prepared statement name is already in use"}
			}
			return nil
		}))
		drops.Store(true)
		_, err := s.Usage(t.Context(), remotetest.Caller("acme"))
		assert.NoError(t, err)
		assert.False(t, drops.Load())
	}},
	{"a stricter default isolation is borne", func(t *testing.T, d database) {
		d += "&default_transaction_isolation=serializable"
		replicasDoNotDeadlock(t, d)
	}},
	{"the first schema of the search path gets tables of its own", func(t *testing.T, d database) {
		production := generousService(t, d.open(t))
		require.Equal(t, http.StatusOK, production.Status("acme"))
		name := `"Staging's ` + d.schema(t) + `"`
		exec(t, d.connect(t), `CREATE SCHEMA `+name)
		both := database(strings.Replace(string(d), "search_path=", "search_path="+url.PathEscape(name+","), 1))
		var log bytes.Buffer
		store, err := both.newStore(t.Context(), both.connect(t), sqlstore.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		require.NoError(t, err)
		staging := production.On(store)
		require.Equal(t, remotetest.Statuses{http.StatusOK: 2}, staging.Statuses("acme", 2))
		require.NoError(t, store.Close())
		assert.Equal(t, []int{1, 2}, []int{production.Used("acme"), staging.Used("acme")})
		assert.Contains(t, log.String(), "search_path")

		nowhere := d + "_missing"
		_, err = nowhere.newStore(t.Context(), nowhere.connect(t))
		assert.ErrorContains(t, err, "search_path has no schema")
	}},
	{"the view obeys row security", func(t *testing.T, d database) {
		d.needsInvokerViews(t)
		db := d.withFixtures(t, "format1_tables_pgx", "format1_rows")
		s := generousService(t, d.open(t))
		require.Equal(t, http.StatusOK, s.Status("mine"))
		exec(t, db, `ALTER TABLE planlimit_state ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON planlimit_state USING (account = 'mine')`)
		reader := d.as(t, `SELECT ON planlimit_usage, planlimit_state`).connect(t)
		assert.Equal(t, []string{"mine"}, column[string](t, reader, `SELECT account FROM planlimit_usage`))
	}},
	{"a role needs two grants, and an error names the one that is missing", func(t *testing.T, d database) {
		_, err := d.newStore(t.Context(), d.as(t).connect(t))
		assert.ErrorContains(t, err, "creating the tables: ERROR: permission denied for schema")
		require.NoError(t, d.open(t).Close())
		_, err = d.newStore(t.Context(), d.as(t, writeState).connect(t))
		assert.ErrorContains(t, err, "permission denied for table planlimit_schema")

		_, err = generousService(t, d.as(t, readSchema, `SELECT ON planlimit_state`).open(t)).Decide(t.Context(), remotetest.Caller("acme"))
		assert.ErrorIs(t, err, ledger.ErrRejected)
		assert.ErrorContains(t, err, "permission denied for table planlimit_state")

		replicasDoNotDeadlock(t, d.as(t, readSchema, writeState))
	}},
	{"a role that may not replace the view of format 1 still counts", func(t *testing.T, d database) {
		d.withFixtures(t, "format1_tables_pgx", "format1_rows")
		var log bytes.Buffer
		store, err := d.newStore(t.Context(), d.as(t, readSchema, writeState).connect(t), sqlstore.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		require.NoError(t, err)
		remotetest.CheckSample(t, store, 1)
		require.NoError(t, store.Close())
		assert.Contains(t, log.String(), "planlimit_usage is out of date")
	}},
}

// openWrapped returns a store whose driver is in a [wrappedConnector].
func (d database) openWrapped(t *testing.T, fail func(query string) error) *sqlstore.Store {
	config, err := pgx.ParseConfig(string(d))
	require.NoError(t, err)
	db := sql.OpenDB(wrappedConnector{stdlib.GetConnector(*config), fail})
	t.Cleanup(func() { _ = db.Close() })
	return d.openOn(t, db)
}

// A wrappedConnector hides which driver it has, as one for tracing does.
type wrappedConnector struct {
	driver.Connector
	fail func(query string) error // replaces the result of a query that has run
}

func (w wrappedConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := w.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return wrappedConn{conn, conn.(driver.ExecerContext), w.fail}, nil
}

type wrappedConn struct {
	driver.Conn
	driver.ExecerContext
	fail func(query string) error
}

func (c wrappedConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := c.Conn.(driver.QueryerContext).QueryContext(ctx, query, args)
	if err != nil {
		return nil, err
	}
	if err := c.fail(query); err != nil {
		return nil, errors.Join(err, rows.Close())
	}
	return rows, nil
}

// queuedFault breaks a write that a replica makes with an account locked. A command
// that is held leaves the server with an open transaction and a silent client.
func queuedFault(fault testserver.Fault) func(*testing.T, database) {
	return func(t *testing.T, d database) {
		faulty, proxy := d.proxied(t)
		healthy, _ := d.proxied(t)
		s := generousService(t, healthy.open(t))
		proxy.Once(fault, queuedWrite)
		busy, others := loadBusy(t, s, s.On(faulty.open(t))), loadAccounts(t, s, 4)
		remotetest.AwaitFault(t, proxy)
		others.Await(http.StatusOK, 50)
		busy.Await(http.StatusOK, 50)
		if fault == testserver.HoldCommand {
			proxy.Release()
		}
		assert.Equal(t, busy.Stop(), remotetest.Statuses{http.StatusOK: s.Used("busy")})
		assert.Equal(t, others.Stop(), remotetest.Statuses{http.StatusOK: s.Used("") - s.Used("busy")})
	}
}

func wholeServer(server *testserver.Server) database {
	return database(testserver.PostgresURL(server.Addr))
}

func TestPgBouncer(t *testing.T) {
	t.Parallel()
	pooled := wholeServer(testserver.PgBouncer(t, testserver.Postgres(t)))
	start := func() []*remotetest.Service {
		first := generousService(t, pooled.open(t))
		return []*remotetest.Service{first, first.On(pooled.open(t)), first.On(pooled.open(t))}
	}
	for range 2 { // the second time, the pooler's sessions have what earlier replicas prepared
		replicas := start()
		s := replicas[0]
		busy, others := loadBusy(t, replicas...), loadAccounts(t, s, 8)
		busy.Await(http.StatusOK, 300)
		others.Await(http.StatusOK, 100)
		assert.Equal(t, busy.Stop(), remotetest.Statuses{http.StatusOK: s.Used("busy")})
		assert.Equal(t, others.Stop(), remotetest.Statuses{http.StatusOK: s.Used("") - s.Used("busy")})
	}
}

func TestPgBouncerRefusesALogin(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t)
	for cause, spoil := range map[string]func(*pgx.ConnConfig) error{
		"bouncer config error":          func(c *pgx.ConnConfig) error { c.Database = "typo"; return nil },
		"unsupported startup parameter": func(c *pgx.ConnConfig) error { c.RuntimeParams = map[string]string{"work_mem": "8MB"}; return nil },
		"authentication failed": func(*pgx.ConnConfig) error { // the test's pooler asks for no password
			return &pgconn.PgError{Severity: "FATAL", Code: "08P01", Message: "password authentication failed"}
		},
	} {
		t.Run(cause, func(t *testing.T) {
			pooled := wholeServer(testserver.PgBouncer(t, server))
			config, err := pgx.ParseConfig(string(pooled))
			require.NoError(t, err)
			var spoiled atomic.Bool
			db := stdlib.OpenDB(*config, stdlib.OptionBeforeConnect(func(_ context.Context, next *pgx.ConnConfig) error {
				if spoiled.Load() {
					return spoil(next)
				}
				return nil
			}))
			t.Cleanup(func() { _ = db.Close() })
			db.SetMaxIdleConns(0)
			s := generousService(t, pooled.openOn(t, db))
			require.Equal(t, http.StatusOK, s.Status("acme"))

			spoiled.Store(true)
			remotetest.Await(t, "a new connection", func() bool {
				_, err = s.Decide(t.Context(), remotetest.Caller("acme"))
				return err != nil
			})
			assert.ErrorIs(t, err, ledger.ErrRejected)
			assert.ErrorContains(t, err, cause)
		})
	}
}

func TestPostgresTurnsReadOnly(t *testing.T) {
	t.Parallel()
	d := wholeServer(testserver.Postgres(t))
	db := d.connect(t)
	db.SetMaxIdleConns(16)
	s := generousService(t, d.openOn(t, db))
	var sessions []*sql.Tx
	for range 16 {
		sessions = append(sessions, leaveOpen(t, db, `SELECT 1`))
	}
	// A role's setting outranks the server's, but only in sessions that begin later.
	admin := d.connect(t)
	exec(t, admin, `ALTER ROLE postgres SET default_transaction_read_only = off`)
	exec(t, admin, `ALTER SYSTEM SET default_transaction_read_only = on`)
	exec(t, admin, `SELECT pg_reload_conf()`)
	remotetest.Await(t, "the setting", func() bool { return column[string](t, admin, `SHOW transaction_read_only`)[0] == "on" })
	for _, session := range sessions {
		require.NoError(t, session.Rollback())
	}
	require.Equal(t, []string{"on"}, column[string](t, db, `SHOW transaction_read_only`))

	assert.Equal(t, remotetest.Statuses{http.StatusOK: 5}, s.Statuses("acme", 5))
	assert.Equal(t, 5, s.Used("acme"))

	standby := d + "&default_transaction_read_only=on"
	_, err := s.On(standby.open(t)).Decide(t.Context(), remotetest.Caller("acme"))
	assert.ErrorContains(t, err, "read-only")
	assert.NotErrorIs(t, err, ledger.ErrRejected, "with no successor yet, it is an outage")
}
