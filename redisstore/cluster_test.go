package redisstore_test

import (
	"crypto/rand"
	"net"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/remotetest"
	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/ledger"
)

// A cluster is three primaries, and a service on them.
type cluster struct {
	*remotetest.Service
	t       *testing.T
	servers []*testserver.Server
	nodes   []*redis.Client
}

func startCluster(t *testing.T) *cluster {
	c := &cluster{t: t, servers: testserver.RedisCluster(t)}
	for _, server := range c.servers {
		c.nodes = append(c.nodes, testserver.RedisClient(t, server.Addr))
	}
	c.Service = remotetest.NewService(t, open(t, clusterClient(t, c.servers)), planlimit.PerSecond(1e6), planlimit.PerMonth(1e9))
	return c
}

// owner returns the index of the node that holds an account.
func (c *cluster) owner(account string) int {
	return slices.IndexFunc(c.nodes, func(node *redis.Client) bool {
		return node.Exists(c.t.Context(), keyOf(c.Service, account)).Val() == 1
	})
}

// move moves an account's slot to the next node, and calls midway before and
// after the key itself goes.
func (c *cluster) move(account string, midway func()) {
	ctx, key, owner := c.t.Context(), keyOf(c.Service, account), c.owner(account)
	from, to, third := c.nodes[owner], c.nodes[(owner+1)%3], c.nodes[(owner+2)%3]
	slot := from.ClusterKeySlot(ctx, key).Val()
	setSlot := func(node *redis.Client, state string, other *redis.Client) {
		require.NoError(c.t, node.Do(ctx, "CLUSTER", "SETSLOT", slot, state, other.ClusterMyID(ctx).Val()).Err())
	}
	setSlot(to, "IMPORTING", from)
	setSlot(from, "MIGRATING", to)
	midway()
	host, port, _ := net.SplitHostPort(to.Options().Addr)
	require.NoError(c.t, from.Migrate(ctx, host, port, key, 0, 10*time.Second).Err())
	midway()
	for _, node := range []*redis.Client{to, from, third} {
		setSlot(node, "NODE", to)
	}
}

func TestClusterSlotMovesUnderLoad(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	require.Equal(t, http.StatusOK, c.Status("0"))
	require.Equal(t, http.StatusOK, c.Status("1"))
	load := remotetest.StartLoad(t, 12, func(i int) int { return c.Status(strconv.Itoa(i % 6)) })
	for _, account := range []string{"0", "1"} {
		c.move(account, func() {
			load.Await(http.StatusOK, 100)
			newcomer := c.With(planlimit.WithName(rand.Text())) // whose account has the same slot
			assert.Equal(t, remotetest.Statuses{http.StatusOK: 2}, newcomer.Statuses(account, 2))
			_, err := c.Months("")
			assert.ErrorContains(t, err, "slots are moving")
		})
		load.Await(http.StatusOK, 100)
	}
	assert.Equal(t, load.Stop(), remotetest.Statuses{http.StatusOK: c.Used("") - 2})
}

func TestClusterListingNoticesAMovedSlot(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	require.Equal(t, http.StatusOK, c.Status("acme"))
	var last error
	moved := false
	for _, last = range c.Statements(t.Context(), planlimit.StatementQuery{}) {
		if !moved {
			c.move("acme", func() {})
			moved = true
		}
	}
	assert.ErrorContains(t, last, "slots are moving")
	assert.Equal(t, 1, c.Used(""))
}

func TestClusterAccountOfAnotherType(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	require.NoError(t, clusterClient(t, c.servers).Set(t.Context(), keyOf(c.Service, "bad"), "junk", 0).Err())
	_, err := c.Decide(t.Context(), remotetest.Caller("bad"))
	assert.ErrorIs(t, err, ledger.ErrRejected)
	assert.ErrorContains(t, err, "WRONGTYPE")
	assert.Equal(t, http.StatusOK, c.Status("good"))
}

func TestClusterWithOneNodeDown(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	var accounts [3]string // by node
	for i := 0; slices.Contains(accounts[:], ""); i++ {
		account := strconv.Itoa(i)
		require.Equal(t, http.StatusOK, c.Status(account))
		accounts[c.owner(account)] = account
	}
	for _, node := range c.nodes {
		require.NoError(t, node.ConfigSet(t.Context(), "cluster-require-full-coverage", "no").Err())
	}
	c.servers[2].Stop()

	hasty := c.Hasty()
	stranded := remotetest.StartLoad(t, 4, func(int) int { return hasty.Status(accounts[2]) })
	others := remotetest.StartLoad(t, 4, func(i int) int { return c.Status(accounts[i%2]) })
	stranded.Await(http.StatusServiceUnavailable, 12)
	others.Await(http.StatusOK, 100)
	assert.Equal(t, others.Stop(), remotetest.Statuses{http.StatusOK: c.Used(accounts[0]) + c.Used(accounts[1]) - 2})
	saw := stranded.Stop()
	assert.Equal(t, saw.Only(http.StatusServiceUnavailable), saw)
	_, err := c.Months("")
	assert.Error(t, err, "a listing that would miss a node")

	c.servers[2].Start()
	remotetest.Await(t, "recovery", func() bool { return c.Status(accounts[2]) == http.StatusOK })
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	primary, replica, sentinel := testserver.RedisSentinel(t)
	options := redis.FailoverOptions{MasterName: testserver.SentinelName, SentinelAddrs: []string{sentinel.Addr}}
	client, routing := redis.NewFailoverClient(new(options)), redis.NewFailoverClusterClient(new(options))
	t.Cleanup(func() { _, _ = client.Close(), routing.Close() })
	store := open(t, client)
	s := remotetest.NewService(t, store, planlimit.PerMonth(1e9))
	onReplica := s.On(open(t, testserver.RedisClient(t, replica.Addr)))

	require.Equal(t, remotetest.Statuses{http.StatusOK: 50}, s.Statuses("replicated", 50))
	assert.Equal(t, 50, s.On(open(t, routing)).Used(""), "a cluster client for Sentinel lists too")
	onReplica.AwaitUsed("replicated", 50)

	hasty := s.With(planlimit.WithStoreTimeout(250 * time.Millisecond))
	load := remotetest.StartLoad(t, 8, func(int) int { return hasty.Status("busy") })
	load.Await(http.StatusOK, 100)
	primary.Stop()
	load.Await(http.StatusServiceUnavailable, 8)
	load.Await(http.StatusOK, 100)
	saw := load.Stop()
	require.NoError(t, store.Close())

	// Replication is asynchronous, so the last writes may be lost; none may double.
	assert.Len(t, saw, 2, "only 200s and 503s: %v", saw)
	assert.Equal(t, 50, onReplica.Used("replicated"))
	assert.LessOrEqual(t, onReplica.Used("busy"), saw[http.StatusOK])
	assert.GreaterOrEqual(t, onReplica.Used("busy"), 100)
	t.Logf("%d served, %d stored", saw[http.StatusOK], onReplica.Used("busy"))
}
