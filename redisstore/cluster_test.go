package redisstore_test

import (
	"context"
	"crypto/rand"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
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
	"github.com/planlimit/planlimit/storetest"
)

// A cluster is three primaries, and a service on them.
type cluster struct {
	*remotetest.Service
	t       *testing.T
	servers []*testserver.Server
	nodes   []*redis.Client
	store   *redisstore.Store
}

func startCluster(t *testing.T) *cluster {
	c := &cluster{t: t, servers: testserver.RedisCluster(t)}
	for _, server := range c.servers {
		c.nodes = append(c.nodes, testserver.RedisClient(t, server.Addr))
	}
	c.store = open(t, clusterClient(t, c.servers))
	c.Service = remotetest.NewService(t, c.store, planlimit.PerSecond(1e6), planlimit.PerMonth(1e9))
	return c
}

// owner returns the index of the node that holds an account.
func (c *cluster) owner(account string) int {
	return slices.IndexFunc(c.nodes, func(node *redis.Client) bool {
		return node.Exists(c.t.Context(), keyOf(c.Service, account)).Val() == 1
	})
}

// accountOnEachNode makes calls for new accounts, until it can return one for each node.
func (c *cluster) accountOnEachNode() (accounts [3]string) {
	for i := 0; slices.Contains(accounts[:], ""); i++ {
		account := strconv.Itoa(i)
		require.Equal(c.t, http.StatusOK, c.Status(account))
		accounts[c.owner(account)] = account
	}
	return accounts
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
	accounts := c.accountOnEachNode()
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
	assert.ErrorContains(t, err, c.servers[2].Addr, "a listing that would miss a node")

	c.servers[2].Start()
	remotetest.Await(t, "recovery", func() bool { return c.Status(accounts[2]) == http.StatusOK })
}

// awaitReplica waits until a primary's replica has all that was written.
func awaitReplica(t *testing.T, primary *redis.Client) {
	info := func(name string) string { return primary.InfoMap(t.Context(), "replication").Item("Replication", name) }
	written, err := strconv.Atoi(info("master_repl_offset"))
	require.NoError(t, err)
	remotetest.Await(t, "the replica", func() bool {
		_, replica, _ := strings.Cut(info("slave0"), "offset=")
		replica, _, _ = strings.Cut(replica, ",")
		acknowledged, _ := strconv.Atoi(replica)
		return acknowledged >= written
	})
}

// On default options go-redis looks at the cluster again only after a minute.
func TestClusterPrimaryIsReplaced(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	replica := testserver.RedisClient(t, testserver.RedisClusterReplica(t, c.servers, 2).Addr)
	accounts := c.accountOnEachNode()
	served := c.Used("")
	awaitReplica(t, c.nodes[2])

	c.servers[2].Stop()
	hasty := c.Hasty()
	load := remotetest.StartLoad(t, 2, func(int) int { return hasty.Status(accounts[2]) })
	load.Await(http.StatusServiceUnavailable, 2)
	require.NoError(t, replica.Do(t.Context(), "CLUSTER", "FAILOVER", "TAKEOVER").Err())
	promoted := time.Now()
	load.Await(http.StatusOK, 1)
	t.Logf("served %v after the promotion", time.Since(promoted))
	served += load.Stop()[http.StatusOK]
	c.AwaitUsed("", served)
	t.Logf("listed %v after the promotion", time.Since(promoted))
	pruneAll(t, c.store)
}

func TestClusterTakesManyAccountsInOneCommand(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.accountOnEachNode()
	load := remotetest.StartLoad(t, 64, func(i int) int { return c.Status("many" + strconv.Itoa(i)) })
	load.Await(http.StatusOK, 1000)
	load.Stop()
	for i := range 64 {
		account := "many" + strconv.Itoa(i)
		assert.Empty(t, fieldsOf(t, c.nodes[c.owner(account)], keyOf(c.Service, account), "w"), "it was never sent apart")
	}
}

// A command for many accounts reaches the log and replicas as one transaction
// across slots.
func TestClusterRestartsFromItsLog(t *testing.T) {
	t.Parallel()
	servers := testserver.RedisClusterOf(t, 1, "appendonly yes", "appendfsync always")
	s := remotetest.NewService(t, open(t, clusterClient(t, servers)), planlimit.PerMonth(1e6))
	load := remotetest.StartLoad(t, 16, func(i int) int { return s.Status(strconv.Itoa(i)) })
	load.Await(http.StatusOK, 300)
	served := load.Stop()[http.StatusOK]
	servers[0].Stop()
	servers[0].Start()
	s.AwaitUsed("", served)
}

// unknownFlag makes a server refuse the script that crosses slots, as one that only
// imitates Redis Cluster may.
type unknownFlag struct{ refusals atomic.Int64 }

func (*unknownFlag) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*unknownFlag) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h *unknownFlag) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if args := cmd.Args(); cmd.Name() == "eval" && strings.Contains(args[1].(string), "allow-cross-slot-keys") {
			args[1] = "#!lua flags=unknown\n"
			h.refusals.Add(1)
		}
		return next(ctx, cmd)
	}
}

func TestClusterThatTakesOneSlotAtATime(t *testing.T) {
	t.Parallel()
	client, hook := clusterClient(t, testserver.RedisClusterOf(t, 1)), new(unknownFlag)
	client.OnNewNode(func(node *redis.Client) { node.AddHook(hook) })
	s := remotetest.NewService(t, open(t, client), planlimit.PerMonth(1e6))
	assert.Equal(t, remotetest.Statuses{http.StatusOK: 10}, s.Statuses("acme", 10))
	assert.Equal(t, 10, s.Used(""))
	assert.EqualValues(t, 1, hook.refusals.Load())
}

// The reply to a command for many accounts is lost, and its receipt is looked up.
func TestClusterLostReply(t *testing.T) {
	t.Parallel()
	server := testserver.RedisClusterOf(t, 1)[0]
	proxy := testserver.NewProxy(t, server.Addr)
	proxy.SetDelay(time.Millisecond)
	client := redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: []string{server.Addr},
		Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, proxy.Addr)
		},
	})
	t.Cleanup(func() { _ = client.Close() })
	s := remotetest.NewService(t, open(t, client), planlimit.PerMonth(1e6))
	load := remotetest.StartLoad(t, 12, func(i int) int { return s.Status(strconv.Itoa(i)) })
	for _, fault := range []testserver.Fault{testserver.DropReply, testserver.DropCommand, testserver.StallReply, testserver.HoldCommand} {
		load.Await(http.StatusOK, 100)
		proxy.Once(fault, "qmonth")
		remotetest.AwaitFault(t, proxy)
	}
	load.Await(http.StatusOK, 100)
	saw := load.Stop()
	proxy.Release()
	assert.Equal(t, remotetest.Statuses{http.StatusOK: s.Used("")}, saw)
}

// wrapped hides what a cluster's client has beyond the usual interface.
type wrapped struct{ redis.UniversalClient }

func TestClusterThroughOtherClients(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	accounts := c.accountOnEachNode()

	t.Run("a plain client serves its own node's accounts, and explains the rest", func(t *testing.T) {
		s := c.On(open(t, c.nodes[0]))
		assert.Equal(t, http.StatusOK, s.Status(accounts[0]))
		_, err := s.Decide(t.Context(), remotetest.Caller(accounts[1]))
		assert.ErrorIs(t, err, ledger.ErrRejected)
		assert.ErrorContains(t, err, "use a redis.ClusterClient")
		_, err = s.Months(accounts[1])
		assert.ErrorContains(t, err, "use a redis.ClusterClient")
		_, err = s.Months("")
		assert.ErrorContains(t, err, "cannot reach them all")
	})

	t.Run("a wrapped client serves all accounts, and does not list some of them", func(t *testing.T) {
		s := c.On(open(t, wrapped{clusterClient(t, c.servers)}))
		for _, account := range accounts {
			before := s.Used(account)
			assert.Equal(t, remotetest.Statuses{http.StatusOK: 3}, s.Statuses(account, 3))
			assert.Equal(t, before+3, c.Used(account))
		}
		_, err := s.Months("")
		assert.ErrorContains(t, err, "cannot reach them all")
	})

	t.Run("a client that reads from replicas lists what the primaries have", func(t *testing.T) {
		replica := testserver.RedisClient(t, testserver.RedisClusterReplica(t, c.servers, 0).Addr)
		awaitReplica(t, c.nodes[0])
		client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{replica.Options().Addr}, ReadOnly: true})
		t.Cleanup(func() { _ = client.Close() })
		s, key := c.On(open(t, client)), keyOf(c.Service, accounts[0])
		remotetest.Await(t, "the client to read from the replica", func() bool {
			client.ReloadState(t.Context())
			node, err := client.SlaveForKey(t.Context(), key)
			return err == nil && node.Options().Addr == replica.Options().Addr
		})
		stale := client.HGet(t.Context(), key, "q").Val()

		require.NoError(t, c.nodes[0].ACLSetUser(t.Context(), "default", "-psync", "-sync").Err())
		require.NoError(t, c.nodes[0].ClientKillByFilter(t.Context(), "TYPE", "replica").Err())
		require.Equal(t, http.StatusOK, s.Status(accounts[0]))
		require.Equal(t, stale, client.HGet(t.Context(), key, "q").Val())
		assert.Equal(t, c.Used(accounts[0]), s.Used(accounts[0]))
		assert.Equal(t, c.Used(""), s.Used(""))
	})
}

// Hosted services hand out one address for a cluster.
func TestClusterBehindOneEndpoint(t *testing.T) {
	t.Parallel()
	server := testserver.RedisClusterOf(t, 1)[0]
	store, proxy := target(server).Proxied(t)
	s, commands := remotetest.NewService(t, store, planlimit.PerMonth(1e6)), proxy.Watch("evalsha")
	assert.Equal(t, remotetest.Statuses{http.StatusOK: 10}, s.Statuses("acme", 10))
	assert.Less(t, commands.Load(), int64(20))
	assert.Equal(t, 10, s.Used(""))

	client := testserver.RedisClient(t, server.Addr)
	storetest.Run(t, func(t *testing.T) planlimit.Store { return open(t, client) })
}

func TestFirstCommandBehindOneEndpointIsRepeated(t *testing.T) {
	t.Parallel()
	store, proxy := target(testserver.RedisClusterOf(t, 1)[0]).Proxied(t)
	proxy.SetDelay(20 * time.Millisecond)
	s := remotetest.NewService(t, store, planlimit.PerMonth(1e9))
	proxy.Once(testserver.DropReply, "qmonth")
	first := make(chan int)
	go func() { first <- s.Status("acme") }()
	remotetest.AwaitFault(t, proxy)
	assert.Equal(t, http.StatusOK, s.Status("acme"), "a request that waits behind it")
	assert.Equal(t, http.StatusOK, <-first)
	assert.Equal(t, 2, s.Used("acme"))
}

func TestFaultsBehindOneEndpoint(t *testing.T) {
	remotetest.Run(t, target(testserver.RedisClusterOf(t, 1)[0]))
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
	_, err := onReplica.Months("replicated")
	assert.ErrorContains(t, err, "the server is a replica")
	awaitReplica(t, testserver.RedisClient(t, primary.Addr))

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
