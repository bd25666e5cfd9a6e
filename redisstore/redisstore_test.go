package redisstore_test

import (
	"context"
	"io"
	"log/slog"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/remotetest"
	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/ledger"
	"github.com/planlimit/planlimit/redisstore"
	"github.com/planlimit/planlimit/storetest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	remotetest.Main(m, connect)
}

func connect(_ context.Context, addr string, logger *slog.Logger) (remotetest.Store, io.Closer, error) {
	client := redis.NewClient(&redis.Options{Addr: addr})
	store, err := redisstore.New(client, redisstore.WithLogger(logger))
	return store, client, err
}

func target(server *testserver.Server) remotetest.Target {
	return remotetest.Target{
		Open: connect, Server: server, Source: func(addr string) string { return addr }, Write: []string{"qmonth"},
	}
}

// start returns a client of a new server, and a store on it.
func start(t *testing.T, settings ...string) (*redis.Client, *redisstore.Store) {
	t.Helper()
	client := testserver.RedisClient(t, testserver.Redis(t, settings...).Addr)
	return client, open(t, client)
}

func request(account string, charges ...ledger.Charge) *ledger.Request {
	return &ledger.Request{Account: account, Now: time.Now().Unix(), Charges: charges, Counts: make([]ledger.Count, len(charges))}
}

func adjust(t *testing.T, store *redisstore.Store, account string, charges ...ledger.Charge) {
	t.Helper()
	require.NoError(t, store.Adjust(t.Context(), request(account, charges...)))
}

func keyOf(s *remotetest.Service, account string) string {
	return "planlimit:" + s.Name + ":{" + account + "}"
}

func open(t *testing.T, client redis.UniversalClient, opts ...redisstore.Option) *redisstore.Store {
	t.Helper()
	store, err := redisstore.New(client, append(opts, redisstore.WithLogger(slog.New(slog.DiscardHandler)))...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

func clusterClient(t *testing.T, servers []*testserver.Server) *redis.ClusterClient {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{servers[0].Addr}})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestConformance(t *testing.T) {
	client := testserver.RedisClient(t, testserver.Redis(t).Addr)
	storetest.Run(t, func(t *testing.T) planlimit.Store { return open(t, client) })
}

func TestConformanceOnCluster(t *testing.T) {
	t.Parallel()
	client := clusterClient(t, testserver.RedisCluster(t))
	storetest.Run(t, func(t *testing.T) planlimit.Store { return open(t, client) })
}

func TestFaults(t *testing.T) { remotetest.Run(t, target(testserver.Redis(t))) }

func TestRestartWithAppendOnly(t *testing.T) {
	t.Parallel()
	remotetest.Restart(t, target(testserver.Redis(t, "appendonly yes", "appendfsync always")))
}

func TestNewRefusesUnfitClients(t *testing.T) {
	_, err := redisstore.New(nil)
	assert.ErrorContains(t, err, "nil")

	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	_, err = redisstore.New(ring)
	assert.ErrorContains(t, err, "use Cluster")
}
