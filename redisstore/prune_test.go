package redisstore_test

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/remotetest"
	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/ledger"
	"github.com/planlimit/planlimit/redisstore"
)

func pruneAll(t *testing.T, store *redisstore.Store) {
	t.Helper()
	remotetest.Await(t, "a whole pass of pruning", func() bool {
		finished, err := store.Prune(t.Context())
		require.NoError(t, err)
		return finished
	})
}

// age makes the fields that start with prefix due for pruning.
func age(t *testing.T, client *redis.Client, key, prefix string) {
	t.Helper()
	for field, value := range client.HGetAll(t.Context(), key).Val() {
		if strings.HasPrefix(field, prefix) && !strings.Contains(field, "#") {
			require.NoError(t, client.HSet(t.Context(), key, field, doubles(1)+value[8:]).Err())
		}
	}
}

func fieldsOf(t *testing.T, client *redis.Client, key, containing string) []string {
	return slices.DeleteFunc(client.HKeys(t.Context(), key).Val(), func(f string) bool { return !strings.Contains(f, containing) })
}

func TestPrunesIdleKeysByItself(t *testing.T) {
	t.Parallel()
	client, store := start(t)
	s := remotetest.NewService(t, store, planlimit.PerWindow(1, time.Millisecond).PerKey(), planlimit.PerMonth(1e6))
	for i := range 600 {
		require.Equal(t, http.StatusOK, s.Status("acme."+strconv.Itoa(i)))
	}
	time.Sleep(1100 * time.Millisecond)
	open(t, client) // whose first pass comes a second from now

	remotetest.Await(t, "only the quota to be left", func() bool { return client.HLen(t.Context(), keyOf(s, "acme")).Val() == 1 })
	assert.Equal(t, 600, s.Used("acme"))
}

func TestPrunesAccounts(t *testing.T) {
	for name, maxMemory := range map[string]string{"with memory to spare": "0", "on a full server": "1"} {
		t.Run(name, func(t *testing.T) {
			client, store := start(t)
			s := remotetest.NewService(t, store, planlimit.PerHour(1), planlimit.PerMonth(1))
			const accounts, oneIn = 600, 50 // so few expire that a pass takes several rounds
			for i := range accounts {
				require.Equal(t, http.StatusOK, s.Status(strconv.Itoa(i)))
				if i%oneIn == 0 {
					age(t, client, keyOf(s, strconv.Itoa(i)), "")
				}
			}
			// On a slow machine the store's own pruning has begun by now, and passed some of them.
			require.NoError(t, store.Close())
			require.NoError(t, client.Del(t.Context(), "planlimit:cursors").Err())
			store = open(t, client)
			s = s.On(store)

			require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", maxMemory).Err())
			pruneAll(t, store)
			assert.Len(t, client.Keys(t.Context(), keyOf(s, "*")).Val(), accounts-accounts/oneIn)
			assert.Equal(t, accounts-accounts/oneIn, s.Used(""))
		})
	}
}

func TestPrunesOnlyWhatHasExpired(t *testing.T) {
	client, store := start(t)
	remotetest.WriteSample(t, store)
	key := client.Keys(t.Context(), "planlimit:api:*").Val()[0]
	const future, foreign = "planlimit:api2:{future}", "planlimit:api2:{foreign}"
	require.NoError(t, client.HSet(t.Context(), future, "v", "3", "q", doubles(1)).Err())
	require.NoError(t, client.Set(t.Context(), foreign, "text", 0).Err())

	whole := client.HGetAll(t.Context(), key).Val()
	require.Contains(t, whole, "rhour#0")
	require.NoError(t, client.HSet(t.Context(), key, "rhour#9", doubles(1, 1), "rgone#0", doubles(1, 1)).Err())
	pruneAll(t, store)
	assert.Equal(t, whole, client.HGetAll(t.Context(), key).Val(), "only the chunks that no log owns have gone")
	assert.EqualValues(t, 2, client.HLen(t.Context(), future).Val())
	assert.Equal(t, "text", client.Get(t.Context(), foreign).Val())

	for _, prefix := range []string{"rhour", "q@"} {
		age(t, client, key, prefix)
		pruneAll(t, store)
		for field := range whole {
			if strings.HasPrefix(field, prefix) {
				delete(whole, field)
			}
		}
		assert.Equal(t, whole, client.HGetAll(t.Context(), key).Val(), prefix)
	}

	receipts := client.Keys(t.Context(), "planlimit:{receipts*").Val()
	require.Len(t, receipts, 1, "commands that follow each other share a slot")
	age(t, client, receipts[0], "w")
	pruneAll(t, store)
	assert.Zero(t, client.Exists(t.Context(), receipts[0]).Val())
}

func TestPrunesHoldsButNoGrant(t *testing.T) {
	client, store := start(t)
	hold := func(job string, amount int64, window time.Duration) ledger.Charge {
		return ledger.Charge{Kind: ledger.Hold, Name: "job:", Label: job, Amount: amount, Max: ledger.Unlimited, Window: window}
	}
	grant := func(id string, amount int64) ledger.Charge {
		return ledger.Charge{Kind: ledger.Grant, Name: "grant:", Label: id, Amount: amount}
	}
	adjust(t, store, "jobs", hold("done", 1, time.Hour), hold("done", -1, time.Hour), hold("lapsed", 1, time.Millisecond))
	adjust(t, store, "mixed", hold("running", 1, time.Hour), hold("running", 1, time.Millisecond),
		grant("spent", 5), grant("refunded", 5), grant("refunded", -5))

	remotetest.Await(t, "the account with only ended jobs to go", func() bool {
		pruneAll(t, store)
		return client.Exists(t.Context(), "planlimit::{jobs}").Val() == 0
	})
	assert.ElementsMatch(t, []string{"v", "hjob:=running", "g=spent"}, fieldsOf(t, client, "planlimit::{mixed}", ""))
}

// The number of commands stands for the time that they take across a network.
func TestAmongOtherApplicationsKeys(t *testing.T) {
	t.Parallel()
	const accounts, others = 1000, 200_000
	server := testserver.Redis(t, "enable-debug-command yes")
	client, proxy := testserver.RedisClient(t, server.Addr), testserver.NewProxy(t, server.Addr)
	require.NoError(t, client.Do(t.Context(), "DEBUG", "POPULATE", others).Err())
	writer := open(t, client)
	s := remotetest.NewService(t, writer, planlimit.PerMonth(1))
	for i := range accounts {
		require.Equal(t, http.StatusOK, s.Status(strconv.Itoa(i)))
	}
	require.NoError(t, writer.Close())
	store := open(t, testserver.RedisClient(t, proxy.Addr))

	scans := proxy.Watch(s.Name + ":{*")
	assert.Equal(t, accounts, s.On(store).Used(""))
	assert.Less(t, scans.Load(), int64(others/4000))

	for i := range accounts / 20 {
		age(t, client, keyOf(s, strconv.Itoa(i)), "")
	}
	rounds := 0
	for ; len(client.Keys(t.Context(), keyOf(s, "*")).Val()) > accounts-accounts/20; rounds++ {
		_, err := store.Prune(t.Context())
		require.NoError(t, err)
		require.Less(t, rounds, others/5000, "a round of pruning gets through thousands of other keys")
	}
}
