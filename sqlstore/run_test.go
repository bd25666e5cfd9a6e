package sqlstore_test

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/remotetest"
	"github.com/planlimit/planlimit/ledger"
	"github.com/planlimit/planlimit/sqlstore"
)

func generousService(t *testing.T, store planlimit.Store) *remotetest.Service {
	return remotetest.NewService(t, store, planlimit.PerSecond(1e6).PerKey(), planlimit.PerMonth(1e9))
}

// loadAccounts keeps the accounts "0" to n-1 busy.
func loadAccounts(t *testing.T, s *remotetest.Service, n int) *remotetest.Load {
	return remotetest.StartLoad(t, n, func(i int) int { return s.Status(strconv.Itoa(i)) })
}

func invoicesUnderLoad(t *testing.T, d database) {
	const idle = 600 // more than a page
	db := d.connect(t)
	s := generousService(t, d.openOn(t, db))
	require.Equal(t, http.StatusOK, s.Status("idle"))
	exec(t, db, `
		WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < $1)
		INSERT INTO planlimit_state SELECT limiter, account || i, part, state, expires FROM n, planlimit_state WHERE account = 'idle'`, idle)

	cursor, err := db.QueryContext(t.Context(), `SELECT * FROM planlimit_usage`)
	require.NoError(t, err)
	defer cursor.Close()
	require.True(t, cursor.Next())

	require.Equal(t, http.StatusOK, s.Status("0"))
	require.Equal(t, http.StatusOK, s.Status("1"))
	load := remotetest.StartLoad(t, 8, func(i int) int { return s.Status(strconv.Itoa(i % 2)) })
	for range 3 {
		load.Await(http.StatusOK, 30)
		months, err := s.Months("")
		require.NoError(t, err)
		assert.Len(t, months, idle+2)
	}
	assert.Equal(t, load.Stop(), remotetest.Statuses{http.StatusOK: s.Used("") - idle - 2})
	assert.NoError(t, cursor.Err())
}

func damagedRowFailsAlone(t *testing.T, d database) {
	store, db := d.open(t), d.connect(t)
	for _, damaged := range []string{
		``, `junk`, `x month  1`, `q month  1 2 0 -1 0 0 0`, `q month  1 2 0 5`, `r second  /w==`,
	} {
		s := generousService(t, store)
		exec(t, db, `INSERT INTO planlimit_state VALUES ($1, 'bad', '', $2, 4000000000)`, s.Name, damaged)
		bad, good := remotetest.StartLoad(t, 2, func(int) int { return s.Status("bad") }), loadAccounts(t, s, 2)
		bad.Await(http.StatusServiceUnavailable, 5)
		good.Await(http.StatusOK, 5)
		saw := bad.Stop()
		assert.Equal(t, saw.Only(http.StatusServiceUnavailable), saw, damaged)
		assert.Equal(t, good.Stop(), remotetest.Statuses{http.StatusOK: s.Used("0") + s.Used("1")}, damaged)

		_, err := s.Decide(t.Context(), remotetest.Caller("bad"))
		assert.ErrorIs(t, err, ledger.ErrRejected, damaged)
		_, err = s.Months("")
		assert.ErrorContains(t, err, `account "bad"`, "a listing fails rather than leave out %q", damaged)
	}
}

func replicasDoNotDeadlock(t *testing.T, d database) {
	first := generousService(t, d.open(t))
	replicas := []*remotetest.Service{first, first.On(d.open(t)), first.On(d.open(t))}
	load := remotetest.StartLoad(t, 30, func(i int) int { return replicas[i%3].Status(strconv.Itoa(rand.N(20))) })
	load.Await(http.StatusOK, 600)
	assert.Equal(t, load.Stop(), remotetest.Statuses{http.StatusOK: first.Used("")})
}

func oneConnection(t *testing.T, d database) {
	db := d.connect(t)
	db.SetMaxOpenConns(1)
	s := generousService(t, d.openOn(t, db))
	load := loadAccounts(t, s, 8)
	load.Await(http.StatusOK, 50)
	for _, err := range s.Statements(t.Context(), planlimit.StatementQuery{}) {
		require.NoError(t, err)
		load.Await(http.StatusOK, 10) // so the listing holds no connection
	}
	assert.Equal(t, load.Stop(), remotetest.Statuses{http.StatusOK: s.Used("")})
}

// leaveOpen runs a statement in a transaction that it leaves open.
func leaveOpen(t *testing.T, db *sql.DB, statement string) *sql.Tx {
	t.Helper()
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = tx.ExecContext(t.Context(), statement)
	require.NoError(t, err)
	return tx
}

// busyAccountIsExact has every replica want one account at once. Its name and its
// labels look like SQL.
func busyAccountIsExact(t *testing.T, d database) {
	const account, quota = `o'hara\'); --`, 400
	var replicas []*sqlstore.Store
	for range 4 {
		replicas = append(replicas, d.open(t))
	}
	var admitted atomic.Int64
	now := time.Now().Unix()
	load := remotetest.StartLoad(t, 16, func(i int) int {
		month := ledger.Charge{Name: "month", Amount: 1, Max: quota, Start: now, End: now + 3600, Keep: 60}
		labelled := month
		labelled.Name, labelled.Label = "project-month", account+strconv.Itoa(rand.N(5))
		r := &ledger.Request{Account: account, Now: now, Charges: []ledger.Charge{month, labelled}, Counts: make([]ledger.Count, 2)}
		if ok, err := replicas[i%4].Charge(t.Context(), r); !assert.NoError(t, err) || !ok {
			return http.StatusForbidden
		}
		admitted.Add(1)
		return http.StatusOK
	})
	load.Await(http.StatusForbidden, 50)
	load.Stop()
	assert.EqualValues(t, quota, admitted.Load())
	assert.Equal(t, []int{quota, quota}, column[int](t, d.connect(t), `SELECT sum(used) FROM planlimit_usage GROUP BY limit_name`))
}

func fullPoolIsNamed(t *testing.T, d database) {
	db := d.connect(t)
	db.SetMaxOpenConns(1)
	store := d.openOn(t, db)
	s := generousService(t, store)
	application := leaveOpen(t, db, `SELECT 1`)

	_, err := s.Hasty().Decide(t.Context(), remotetest.Caller("acme"))
	assert.ErrorContains(t, err, "all 1 connections of the pool in use")
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = d.newStore(ctx, db)
	assert.ErrorContains(t, err, "all 1 connections of the pool in use")

	time.Sleep(200 * time.Millisecond) // longer than a decision may be late
	require.NoError(t, application.Rollback())
	require.NoError(t, store.Close())
	assert.Empty(t, column[string](t, db, `SELECT account FROM planlimit_usage`), "what timed out unsent is never applied")
}

func missingTableIsRejected(t *testing.T, d database) {
	s := generousService(t, d.open(t))
	exec(t, d.connect(t), `DROP VIEW planlimit_usage; DROP TABLE planlimit_state`)
	_, err := s.Decide(t.Context(), remotetest.Caller("acme"))
	assert.ErrorIs(t, err, ledger.ErrRejected)
	assert.ErrorContains(t, err, "planlimit_state")
}

var onSQLite = []test{
	{"commits are synced whatever the driver's default", func(t *testing.T, d database) {
		db := (d + "?_pragma=synchronous(NORMAL)&_pragma=trusted_schema(1)").connect(t)
		db.SetMaxOpenConns(1)
		s := generousService(t, d.openOn(t, db))
		exec(t, db, `CREATE TABLE seen (synchronous, fullfsync)`)
		for _, event := range []string{"INSERT", "UPDATE"} {
			exec(t, db, `CREATE TRIGGER on_`+event+` AFTER `+event+` ON planlimit_state BEGIN INSERT INTO seen SELECT * FROM pragma_synchronous, pragma_fullfsync; END`)
		}
		require.Equal(t, remotetest.Statuses{http.StatusOK: 2}, s.Statuses("acme", 2))
		const normal, full = 1, 2
		assert.Equal(t, []int{full, full}, column[int](t, db, `SELECT synchronous FROM seen`))
		assert.Equal(t, []int{1, 1}, column[int](t, db, `SELECT fullfsync FROM seen`), "which macOS needs")
		assert.Equal(t, []int{0}, column[int](t, db, `PRAGMA fullfsync`))
		assert.Equal(t, []int{normal}, column[int](t, db, `PRAGMA synchronous`), "the application's setting is restored")
	}},
	{"a foreign writer gives 503s that cost nothing", func(t *testing.T, d database) {
		store := d.open(t)
		s := generousService(t, store)
		require.Equal(t, http.StatusOK, s.Status("acme"))
		writer := leaveOpen(t, d.connect(t), `PRAGMA busy_timeout = 30000; CREATE TABLE other (x)`)
		assert.Equal(t, remotetest.Statuses{http.StatusServiceUnavailable: 3}, s.Hasty().Statuses("acme", 3))
		require.NoError(t, writer.Commit())
		assert.Equal(t, http.StatusOK, s.Status("acme"))
		require.NoError(t, store.Close())
		assert.Equal(t, 2, s.Used("acme"))
	}},
	{"settlements that waited out a foreign writer count once", func(t *testing.T, d database) {
		const accounts = 100
		store, db := d.open(t), d.connect(t)
		writer := leaveOpen(t, db, `PRAGMA busy_timeout = 30000; CREATE TABLE other (x)`)
		var settling sync.WaitGroup
		for i := range accounts {
			settling.Go(func() {
				assert.NoError(t, store.Adjust(t.Context(), remotetest.Month("", strconv.Itoa(i), time.Now(), 1)))
			})
		}
		time.Sleep(4500 * time.Millisecond) // two batches time out, and the third is late
		require.NoError(t, writer.Commit())
		settling.Wait()
		assert.Equal(t, []int{accounts}, column[int](t, db, `SELECT sum(used) FROM planlimit_usage`))
	}},
}

var onPostgres = []test{
	{"a locked account fails alone", lockedAccountsFailAlone(1)},
	{"many locked accounts fail alone", lockedAccountsFailAlone(24)},
	{"an account that the database refuses fails alone", func(t *testing.T, d database) {
		s := generousService(t, d.open(t))
		exec(t, d.connect(t), `ALTER TABLE planlimit_state ADD CHECK (account <> 'bad' OR state = '-')`)
		bad, good := remotetest.StartLoad(t, 2, func(int) int { return s.Status("bad") }), loadAccounts(t, s, 4)
		bad.Await(http.StatusServiceUnavailable, 5)
		good.Await(http.StatusOK, 50)
		assert.Equal(t, good.Stop(), remotetest.Statuses{http.StatusOK: s.Used("")})
	}},
	{"a locked receipt is not used again", func(t *testing.T, d database) {
		s := generousService(t, d.open(t))
		require.Equal(t, http.StatusOK, s.Status("acme"))
		leaveOpen(t, d.connect(t), `SELECT FROM planlimit_state WHERE account = '' FOR UPDATE`)
		assert.Equal(t, http.StatusOK, s.Status("acme"))
		assert.Equal(t, 2, s.Used("acme"))
	}},
}

func lockedAccountsFailAlone(locked int) func(*testing.T, database) {
	return func(t *testing.T, d database) {
		store := d.open(t)
		s := generousService(t, store)
		for i := range locked {
			require.Equal(t, http.StatusOK, s.Status("locked"+strconv.Itoa(i)))
		}
		foreign := leaveOpen(t, d.connect(t), `SELECT FROM planlimit_state WHERE account LIKE 'locked%' FOR UPDATE`)

		waiting := s.With(planlimit.WithStoreTimeout(500 * time.Millisecond))
		blocked := remotetest.StartLoad(t, locked, func(i int) int { return waiting.Status("locked" + strconv.Itoa(i)) })
		neighbours := loadAccounts(t, s, 8)
		blocked.Await(http.StatusServiceUnavailable, 2*locked)
		neighbours.Await(http.StatusOK, 50)
		saw, served := blocked.Stop(), neighbours.Stop()
		assert.Equal(t, saw.Only(http.StatusServiceUnavailable), saw)

		require.NoError(t, foreign.Rollback())
		require.NoError(t, store.Close())
		assert.Equal(t, served, remotetest.Statuses{http.StatusOK: s.Used("") - locked})
	}
}
