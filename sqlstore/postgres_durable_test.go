package sqlstore_test

import (
	"database/sql"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/remotetest"
	"github.com/planlimit/planlimit/internal/testserver"
)

// flush is part of the statement with which a queued write waits for the disk.
const flush = "IS NOT NULL FOR UPDATE"

// queued starts a write to the account "busy", which has a row, and makes it queue for that.
func queued[R comparable](t *testing.T, db *sql.DB, write func() R) <-chan R {
	blocker, result := leaveOpen(t, db, `SELECT FROM planlimit_state WHERE account = 'busy' FOR UPDATE`), make(chan R, 1)
	go func() { result <- write() }()
	awaitWaiter(t, db, "transactionid")
	require.NoError(t, blocker.Rollback())
	return result
}

func queueOne(t *testing.T, db *sql.DB, s *remotetest.Service) <-chan int {
	return queued(t, db, func() int { return s.Status("busy") })
}

func awaitWaiter(t *testing.T, db *sql.DB, event string) {
	remotetest.Await(t, "a wait for "+event, func() bool {
		return column[int](t, db, `SELECT count(*) FROM pg_stat_activity WHERE wait_event = '`+event+`'`)[0] > 0
	})
}

func TestPostgresCommitsAreDurable(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t)
	d := wholeServer(server)
	exec(t, d.connect(t), `ALTER SYSTEM SET synchronous_commit = off`)
	exec(t, d.connect(t), `ALTER SYSTEM SET wal_writer_delay = '10s'`)
	crash := func() { server.Stop(); server.Start() }
	crash()

	underLoad := func(replicas int) func(*testing.T) (*remotetest.Service, remotetest.Statuses) {
		return func(t *testing.T) (*remotetest.Service, remotetest.Statuses) {
			near, _ := d.proxied(t)
			services := []*remotetest.Service{generousService(t, near.open(t))}
			for len(services) < replicas {
				services = append(services, services[0].On(near.open(t)))
			}
			load := loadBusy(t, services...)
			load.Await(http.StatusOK, 300)
			return services[0], load.Stop()
		}
	}
	// Without a pipeline the flush is a command of its own, which the proxy can pick out.
	queuedWith := func(afterCommit func(*testserver.Proxy)) func(*testing.T) (*remotetest.Service, remotetest.Statuses) {
		return func(t *testing.T) (*remotetest.Service, remotetest.Statuses) {
			near, proxy := d.proxied(t)
			var once sync.Once
			s := generousService(t, near.openWrapped(t, func(query string) error {
				if query == "COMMIT" {
					once.Do(func() { afterCommit(proxy) })
				}
				return nil
			}))
			served := s.Statuses("busy", 1)
			served[<-queueOne(t, d.connect(t), s)]++
			require.True(t, proxy.Fired())
			return s, served
		}
	}
	// The first SetUsage stands for that of a replica which died before its flush.
	repeated := func(run func(t *testing.T, db *sql.DB, set func() error) error) func(*testing.T) (*remotetest.Service, remotetest.Statuses) {
		return func(t *testing.T) (*remotetest.Service, remotetest.Statuses) {
			s, db := generousService(t, d.open(t)), d.connect(t)
			set := func() error { return s.SetUsage(t.Context(), remotetest.Caller("busy"), "month", 7) }
			require.NoError(t, set())
			where := ` WHERE limiter = '` + s.Name + `'`
			seven := column[string](t, db, `SELECT state FROM planlimit_state`+where)[0]
			require.NoError(t, s.Credit(t.Context(), remotetest.Caller("busy"), "month", 1))
			exec(t, db, `UPDATE planlimit_state SET state = $1`+where, seven)
			require.NoError(t, run(t, db, set))
			return s, remotetest.Statuses{http.StatusOK: 7}
		}
	}
	for name, serve := range map[string]func(*testing.T) (*remotetest.Service, remotetest.Statuses){
		"one replica":                         underLoad(1),
		"three that queue for the account":    underLoad(3),
		"a correction that finds itself done": repeated(func(_ *testing.T, _ *sql.DB, set func() error) error { return set() }),
		"the same, queued":                    repeated(func(t *testing.T, db *sql.DB, set func() error) error { return <-queued(t, db, set) }),
		"a queued write":                      queuedWith(func(*testserver.Proxy) {}),
		"one whose flush is lost":             queuedWith(func(p *testserver.Proxy) { p.Once(testserver.DropCommand, flush) }),
	} {
		t.Run(name, func(t *testing.T) {
			s, served := serve(t)
			crash()
			assert.Equal(t, served, remotetest.Statuses{http.StatusOK: s.On(d.open(t)).Used("busy")})
		})
	}
}

func TestAQueuedWriteShowsBeforeItIsDurableUnlessItEndsAJob(t *testing.T) {
	t.Parallel()
	d := wholeServer(testserver.Postgres(t))
	near, _ := d.proxied(t)
	s, admin := generousService(t, near.open(t)), (d + "&synchronous_commit=off").connect(t)
	standbys := func(names string) {
		exec(t, admin, `ALTER SYSTEM SET synchronous_standby_names = '`+names+`'`)
		exec(t, admin, `SELECT pg_reload_conf()`)
	}
	require.Equal(t, http.StatusOK, s.Status("busy"))
	loseStandby := func() {
		standbys("absent")
		exec(t, admin, `CHECKPOINT`) // since it is the checkpointer that puts the setting in force
	}

	loseStandby()
	status := queueOne(t, admin, s)
	awaitWaiter(t, admin, "SyncRep")
	assert.Len(t, column[string](t, admin, `SELECT state FROM planlimit_state WHERE account = 'busy' FOR UPDATE NOWAIT`), 1)
	assert.Empty(t, status, "the request waits for the standby")
	standbys("")
	require.Equal(t, http.StatusOK, <-status)
	require.Equal(t, 2, s.Used("busy"))

	job, err := s.Decide(t.Context(), remotetest.Caller("busy"), planlimit.HoldFor(time.Hour))
	require.NoError(t, err)
	token := job.Token()
	loseStandby()
	settled := queued(t, admin, func() error { return job.Settle(t.Context(), 5) })
	awaitWaiter(t, admin, "SyncRep")
	_, err = s.On(d.open(t)).Resume(t.Context(), token)
	assert.NoError(t, err, "a worker that took the job for settled would drop it")
	standbys("")
	require.NoError(t, <-settled)
	assert.Equal(t, 7, s.Used("busy"))
}

func TestAQueuedWriteCountsOnceWhateverItsFlushFinds(t *testing.T) {
	t.Parallel()
	d := wholeServer(testserver.Postgres(t))
	db := d.connect(t)
	for name, c := range map[string]struct {
		after string // part of a query
		fault func() error
		used  int
	}{
		"an error that would have a statement sent again": {flush, func() error { return &pgconn.PgError{Code: "26000"} }, 2},
		"an error that would mean a conflict":             {flush, func() error { return &pgconn.PgError{Code: "40001"} }, 2},
		"a server that has lost both calls, behind a pooler": {"COMMIT", func() error {
			_, err := db.ExecContext(t.Context(), `DELETE FROM planlimit_state`)
			return err
		}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			near, _ := d.proxied(t)
			var once sync.Once
			s := generousService(t, near.openWrapped(t, func(query string) (err error) {
				if strings.HasSuffix(query, c.after) {
					once.Do(func() { err = c.fault() })
				}
				return err
			}))
			require.Equal(t, http.StatusOK, s.Status("busy"))
			assert.Equal(t, http.StatusOK, <-queueOne(t, db, s))
			assert.Equal(t, c.used, s.Used("busy"))
		})
	}
}

func TestAQueuedWriteCountsOnceIfItsFlushTimesOut(t *testing.T) {
	t.Parallel()
	d := wholeServer(testserver.Postgres(t))
	near, proxy := d.proxied(t)
	s, db := generousService(t, (near+"&lock_timeout=20").open(t)), d.connect(t)
	require.Equal(t, http.StatusOK, s.Status("busy"))

	// A lock on the table that waits for the write is granted between its commit and its flush.
	row, status := leaveOpen(t, db, `SELECT FROM planlimit_state WHERE account = 'busy' FOR UPDATE`), make(chan int)
	go func() { status <- s.Status("busy") }()
	awaitWaiter(t, db, "transactionid")
	table, locked := leaveOpen(t, db, `SELECT 1`), make(chan error)
	go func() {
		_, err := table.ExecContext(t.Context(), `LOCK planlimit_state IN EXCLUSIVE MODE`)
		locked <- err
	}()
	awaitWaiter(t, db, "relation")
	rollbacks := proxy.Watch("ROLLBACK")
	require.NoError(t, row.Rollback())
	require.NoError(t, <-locked)
	remotetest.Await(t, "the timeout", func() bool { return rollbacks.Load() > 0 })
	require.NoError(t, table.Rollback())

	assert.Equal(t, http.StatusOK, <-status)
	assert.Equal(t, 2, s.Used("busy"))
}
