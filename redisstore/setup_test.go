package redisstore_test

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/remotetest"
	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/ledger"
	"github.com/planlimit/planlimit/storetest"
)

// The rules in docs/stores.md, for any server and further for Cluster.
const (
	acl        = "~planlimit:* +eval +evalsha +time +info +hget +hmget +hgetall +hlen +hscan +hset +hdel +unlink +scan"
	clusterACL = "+cluster|slots +cluster|shards +cluster|nodes +asking +command"
)

func setUser(t *testing.T, admin *redis.Client, rules string) {
	t.Helper()
	require.NoError(t, admin.ACLSetUser(t.Context(), "limits", strings.Fields("on >secret "+rules)...).Err())
}

func userClient(t *testing.T, addr, password string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr, Username: "limits", Password: password})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestDocumentedACL(t *testing.T) {
	t.Parallel()
	check := func(t *testing.T, client redis.UniversalClient, admins ...*redis.Client) {
		t.Run("conformance", func(t *testing.T) {
			storetest.Run(t, func(t *testing.T) planlimit.Store { return open(t, client) })
		})
		store := open(t, client)
		pruneAll(t, store)
		require.NoError(t, store.Erase(t.Context(), "", "acme"))
		for _, admin := range admins {
			for _, denial := range admin.ACLLog(t.Context(), 100).Val() {
				assert.Contains(t, denial.Object, "client|", "go-redis tries only commands that it can do without")
			}
		}
	}
	t.Run("single", func(t *testing.T) {
		admin := testserver.RedisClient(t, testserver.Redis(t).Addr)
		setUser(t, admin, acl)
		check(t, userClient(t, admin.Options().Addr, "secret"), admin)
	})
	t.Run("cluster", func(t *testing.T) {
		var admins []*redis.Client
		for i, server := range testserver.RedisCluster(t) {
			admins = append(admins, testserver.RedisClient(t, server.Addr))
			setUser(t, admins[i], acl+" "+clusterACL)
		}
		client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{admins[0].Options().Addr}, Username: "limits", Password: "secret"})
		t.Cleanup(func() { _ = client.Close() })
		check(t, client, admins...)
	})
}

func TestACLBehindOneEndpointWithoutInfo(t *testing.T) {
	t.Parallel()
	addr := testserver.RedisClusterOf(t, 1)[0].Addr
	setUser(t, testserver.RedisClient(t, addr), acl+" +cluster|slots -info")
	s := remotetest.NewService(t, open(t, userClient(t, addr, "secret")), planlimit.PerMonth(2))
	assert.Equal(t, remotetest.Statuses{http.StatusOK: 2, http.StatusForbidden: 1}, s.Statuses("acme", 3))
	assert.Equal(t, 2, s.Used(""))
}

func TestMissingPermissionIsNamed(t *testing.T) {
	t.Parallel()
	admin := testserver.RedisClient(t, testserver.Redis(t).Addr)
	for denial, named := range map[string]string{
		"-time": "TIME", "-hget": "HGET", "-hmget": "HMGET", "-hset": "HSET", "-hdel": "HDEL", "-evalsha": "evalsha", "resetkeys": "key",
	} {
		t.Run(denial, func(t *testing.T) {
			setUser(t, admin, acl)
			s := remotetest.NewService(t, open(t, userClient(t, admin.Options().Addr, "secret")), planlimit.PerMonth(1e6))
			require.Equal(t, remotetest.Statuses{http.StatusOK: 3}, s.Statuses("acme", 3))
			refund, served := s.Refund("acme", 1), 3

			setUser(t, admin, denial)
			var err error
			remotetest.Await(t, "the denial to be noticed", func() bool {
				if _, err = s.Decide(t.Context(), remotetest.Caller("acme")); err == nil {
					served++
				}
				return err != nil
			})
			assert.ErrorIs(t, err, ledger.ErrRejected)
			assert.ErrorContains(t, err, named)
			assert.ErrorContains(t, err, "the ACL in docs/stores.md")

			store := open(t, userClient(t, admin.Options().Addr, "secret"))
			gone, cancel := context.WithCancel(t.Context())
			cancel()
			require.ErrorIs(t, store.Adjust(gone, refund), ledger.ErrPending)
			_, err = s.On(store).Decide(t.Context(), remotetest.Caller("acme"))
			require.ErrorIs(t, err, ledger.ErrRejected)
			setUser(t, admin, acl)
			s.AwaitUsed("acme", served-1) // the refund has waited for the fix
		})
	}
}

func TestWrongPassword(t *testing.T) {
	admin := testserver.RedisClient(t, testserver.Redis(t).Addr)
	setUser(t, admin, acl)
	s := remotetest.NewService(t, open(t, userClient(t, admin.Options().Addr, "typo")), planlimit.PerMonth(1))
	_, err := s.Decide(t.Context(), remotetest.Caller("acme"))
	assert.ErrorIs(t, err, ledger.ErrRejected)
	assert.ErrorContains(t, err, "user and password")
}

func TestServerThatCannotRunTheScript(t *testing.T) {
	_, store := start(t, `rename-command EVAL ""`)
	s := remotetest.NewService(t, store, planlimit.PerMonth(1))
	_, err := s.Decide(t.Context(), remotetest.Caller("acme"))
	assert.ErrorIs(t, err, ledger.ErrRejected)
	assert.ErrorContains(t, err, "cannot run the store's script")
	_, err = s.Months("")
	assert.ErrorContains(t, err, "cannot run the store's script")
}

func TestEraseLeavesTheNameNowhere(t *testing.T) {
	t.Parallel()
	for name, server := range map[string]*testserver.Server{"single": testserver.Redis(t), "cluster": testserver.RedisClusterOf(t, 1)[0]} {
		t.Run(name, func(t *testing.T) {
			client := testserver.RedisClient(t, server.Addr)
			store := open(t, client)
			s := remotetest.NewService(t, store, planlimit.PerHour(100).PerKey(), planlimit.PerMonth(100))
			for i := range 3 {
				require.Equal(t, remotetest.Statuses{http.StatusOK: 2}, s.Statuses("acme."+strconv.Itoa(i), 2))
			}
			require.Equal(t, http.StatusOK, s.Status("other"))
			for range 2 {
				require.NoError(t, store.Erase(t.Context(), s.Name, "acme"))
			}
			for _, key := range client.Keys(t.Context(), "*").Val() {
				assert.NotContains(t, key, "acme")
				for field, value := range client.HGetAll(t.Context(), key).Val() {
					assert.NotContains(t, field+value, "acme")
				}
			}
			assert.Equal(t, 1, s.Used(""))
		})
	}
}
