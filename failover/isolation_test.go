package failover_test

import (
	"context"
	"database/sql"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/failover"
	"github.com/planlimit/planlimit/internal/remotetest"
	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/ledger"
	"github.com/planlimit/planlimit/redisstore"
)

const quota = 20

// twoReplicas returns two services with a quota, each around a store of its own.
func twoReplicas(t *testing.T, open func() planlimit.Store) [2]*remotetest.Service {
	first := remotetest.NewService(t, around(t, open()), planlimit.PerMonth(quota))
	return [2]*remotetest.Service{first, first.On(around(t, open()))}
}

// staysExact has each replica in turn serve all it will of an account. In process,
// the second would serve the quota again.
func staysExact(t *testing.T, replicas [2]*remotetest.Service, account string) {
	t.Helper()
	assert.Equal(t, statuses{ok: quota, usedUp: 2}, replicas[0].Statuses(account, quota+2), account)
	assert.Equal(t, statuses{usedUp: quota}, replicas[1].Statuses(account, quota), account)
}

func hastyCallerGetsItsOwnError(t *testing.T, target remotetest.Target) {
	replicas := twoReplicas(t, func() planlimit.Store {
		store, proxy := target.Proxied(t)
		proxy.SetDelay(5 * time.Millisecond)
		return store
	})
	hasty := remotetest.StartLoad(t, 8, func(i int) int {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Millisecond)
		defer cancel()
		d, err := replicas[i%2].Decide(ctx, remotetest.Caller("hasty"))
		if assert.False(t, d.Degraded); err == nil { // on a busy machine the answer can overtake the timer
			return ok
		}
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		return unavailable
	})
	hasty.Await(unavailable, 40)
	staysExact(t, replicas, "other")
	hasty.Stop()
}

// failing keeps the accounts' requests going to both replicas, until each replica
// has served each account in process.
func failing(t *testing.T, replicas [2]*remotetest.Service, accounts ...string) *remotetest.Load {
	load := remotetest.StartLoad(t, 2*len(accounts), func(i int) int { return replicas[i%2].Hasty().Status(accounts[i/2]) })
	for _, replica := range replicas {
		for _, account := range accounts {
			d, err := replica.Hasty().Decide(t.Context(), remotetest.Caller(account))
			require.NoError(t, err)
			require.True(t, d.Degraded)
		}
	}
	return load
}

func TestLockedAccountLosesExactnessAlone(t *testing.T) {
	t.Parallel()
	target := postgresTarget(t)
	replicas := twoReplicas(t, func() planlimit.Store { return target.Store(t) })
	require.Equal(t, ok, replicas[0].Status("locked"))
	db, err := sql.Open("pgx", testserver.PostgresURL(target.Server.Addr))
	require.NoError(t, err)
	defer db.Close()
	tx, err := db.Begin()
	require.NoError(t, err)
	defer func() { assert.NoError(t, tx.Rollback()) }()
	_, err = tx.Exec(`SELECT FROM planlimit_state WHERE account = 'locked' FOR UPDATE`)
	require.NoError(t, err)

	load := failing(t, replicas, "locked")
	for i := range 5 {
		load.Await(usedUp, 20)
		staysExact(t, replicas, strconv.Itoa(i))
	}
	load.Stop()
}

func TestDeadShardLosesExactnessAlone(t *testing.T) {
	t.Parallel()
	servers := testserver.RedisCluster(t)
	var addrs []string
	for _, server := range servers {
		addrs = append(addrs, server.Addr)
		require.NoError(t, testserver.RedisClient(t, server.Addr).ConfigSet(t.Context(), "cluster-require-full-coverage", "no").Err())
	}
	var stores []*failover.Store
	var service *remotetest.Service
	var replicas [2]*remotetest.Service
	for i := range replicas {
		client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})
		remote, err := redisstore.New(client, redisstore.WithLogger(quiet))
		require.NoError(t, err)
		store, err := failover.New(remote, failover.WithLogger(quiet))
		require.NoError(t, err)
		t.Cleanup(func() { _, _ = remote.Close(), client.Close() })
		if stores = append(stores, store); i == 0 {
			service = remotetest.NewService(t, store, planlimit.PerMonth(quota))
		}
		replicas[i] = service.On(store)
	}

	// A call to another limit leaves a key, which shows where the account is.
	require.NoError(t, service.SetPlans(planlimit.Plans{"plan": {Limits: []planlimit.Limit{planlimit.PerHour(1)}}}))
	last := testserver.RedisClient(t, addrs[2])
	var stranded, others []string
	for i := 0; len(stranded) < 4 || len(others) < 6; i++ {
		account := "account-" + strconv.Itoa(i) + "-"
		require.Equal(t, ok, service.Status(account))
		if len(last.Keys(t.Context(), "*"+account+"*").Val()) > 0 {
			stranded = append(stranded, account)
		} else {
			others = append(others, account)
		}
	}
	servers[2].Stop()

	load := failing(t, replicas, stranded...)
	for _, account := range others {
		load.Await(usedUp, 20)
		staysExact(t, replicas, account)
	}
	load.Stop()
	for _, store := range stores {
		t.Run("Close lists the stranded accounts", func(t *testing.T) {
			t.Parallel()
			var lost *failover.LostError
			require.ErrorAs(t, store.Close(), &lost)
			listed := map[string]bool{}
			for _, l := range append(lost.Unsent, lost.Unconfirmed...) {
				assert.Contains(t, stranded, l.Account)
				listed[l.Account] = true
			}
			assert.Len(t, listed, len(stranded))
		})
	}
}

func TestMissingPermissionIsNoOutage(t *testing.T) {
	t.Parallel()
	target := redisTarget(t)
	output, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer output.Close()
	remote, proxy := target.Proxied(t)
	s := remotetest.NewService(t, around(t, remote), tenAMonth...).With(planlimit.WithLogger(slog.New(slog.NewTextHandler(output, nil))))
	admin := testserver.RedisClient(t, target.Server.Addr)
	require.Equal(t, ok, s.Status("acme"))

	require.NoError(t, admin.Do(t.Context(), "ACL", "SETUSER", "default", "-@scripting").Err())
	assert.Equal(t, statuses{unavailable: 10}, s.Statuses("acme", 10))
	logged, err := os.ReadFile(output.Name())
	require.NoError(t, err)
	assert.Contains(t, string(logged), "NOPERM")

	// What a true outage serves meanwhile waits for the fix.
	proxy.Down()
	require.Equal(t, statuses{ok: 3}, s.Hasty().Statuses("other", 3))
	proxy.Up()
	remotetest.Await(t, "the rejection", func() bool {
		_, err := s.Usage(t.Context(), remotetest.Caller("other"))
		return err != nil && assert.ErrorIs(t, err, ledger.ErrRejected)
	})
	require.NoError(t, admin.Do(t.Context(), "ACL", "SETUSER", "default", "+@all").Err())
	s.AwaitUsed("other", 3)
	assert.Equal(t, 1, s.Used("acme"))
}
