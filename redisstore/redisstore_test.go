package redisstore_test

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/redisstore"
	"github.com/planlimit/planlimit/storetest"
)

func open(t *testing.T, client redis.UniversalClient, opts ...redisstore.Option) *redisstore.Store {
	t.Helper()
	store, err := redisstore.New(client, opts...)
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
	client := clusterClient(t, testserver.RedisCluster(t))
	storetest.Run(t, func(t *testing.T) planlimit.Store { return open(t, client) })
}
