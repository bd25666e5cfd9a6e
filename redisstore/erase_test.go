package redisstore_test

import (
	"net/http"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/remotetest"
	"github.com/planlimit/planlimit/internal/testserver"
)

func TestLateEraseSparesLaterUsage(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	for repeater, maxRetries := range map[string]int{"go-redis": 0, "the caller": -1} {
		for step, nth := range map[string]int{"the mark": 1, "the deletion": 2} {
			t.Run(step+" is repeated by "+repeater, func(t *testing.T) {
				proxy := testserver.NewProxy(t, server.Addr)
				client := redis.NewClient(&redis.Options{Addr: proxy.Addr, MaxRetries: maxRetries, PoolSize: 1})
				t.Cleanup(func() { _ = client.Close() })
				s := remotetest.NewService(t, open(t, client), planlimit.PerMonth(100))
				require.NoError(t, s.Erase(t.Context(), "acme"), "the server now has the scripts")
				require.Equal(t, remotetest.Statuses{http.StatusOK: 3}, s.Statuses("acme", 3))

				proxy.Once(testserver.HoldCommand, slices.Repeat([]string{"werase"}, nth)...)
				if err := s.Erase(t.Context(), "acme"); maxRetries < 0 {
					require.Error(t, err)
					require.NoError(t, s.Erase(t.Context(), "acme"))
				} else {
					require.NoError(t, err)
				}
				require.True(t, proxy.Fired())
				require.Zero(t, s.Used("acme"))

				require.Equal(t, remotetest.Statuses{http.StatusOK: 3}, s.Statuses("acme", 3))
				proxy.Release()
				assert.Equal(t, 3, s.Used("acme"))
			})
		}
	}
}

func TestEraseRemovesAKeyOfAnotherType(t *testing.T) {
	client, store := start(t)
	s := remotetest.NewService(t, store, planlimit.PerMonth(100))
	require.NoError(t, client.Set(t.Context(), keyOf(s, "acme"), "damaged", 0).Err())
	require.NoError(t, s.Erase(t.Context(), "acme"))
	assert.Equal(t, http.StatusOK, s.Status("acme"))
}

func TestReplicasEraseABusyAccountTogether(t *testing.T) {
	client, store := start(t)
	s := remotetest.NewService(t, store, planlimit.PerMonth(1e9))
	replicas := []*remotetest.Service{s, s.On(open(t, client))}
	load := remotetest.StartLoad(t, 8, func(i int) int {
		assert.NoError(t, replicas[i%2].Erase(t.Context(), "acme"))
		return s.Status("acme")
	})
	load.Await(http.StatusOK, 200)
	load.Stop()
	require.NoError(t, s.Erase(t.Context(), "acme"))
	assert.Zero(t, client.Exists(t.Context(), keyOf(s, "acme")).Val())
}
