package redisstore_test

import (
	"context"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"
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

func TestServerDownAtStartUp(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	server.Stop()
	s := remotetest.NewService(t, target(server).Store(t), planlimit.PerSecond(1), planlimit.PerMonth(5))
	require.Equal(t, remotetest.Statuses{http.StatusServiceUnavailable: 3}, s.Hasty().Statuses("acme", 3))

	server.Start()
	remotetest.Await(t, "recovery", func() bool { return s.Status("acme") == http.StatusOK })
	assert.Equal(t, 1, s.Used("acme"))
}

// A cursor of SCAN means nothing to another process, and go-redis reconnects in silence.
func TestListingAcrossARestartIsWhole(t *testing.T) {
	t.Parallel()
	const accounts = 1500
	server := testserver.Redis(t)
	admin, store := testserver.RedisClient(t, server.Addr), target(server).Store(t)
	var writing sync.WaitGroup
	for i := range accounts {
		writing.Go(func() {
			assert.NoError(t, store.Adjust(t.Context(), remotetest.Month("", strconv.Itoa(i), time.Now(), 1)))
		})
	}
	writing.Wait()
	require.NoError(t, admin.Save(t.Context()).Err())

	listed := 0
	for _, err := range store.Periods(t.Context(), ledger.Query{Through: math.MaxInt64}) {
		require.NoError(t, err)
		if listed++; listed == 1 {
			server.Stop()
			server.Start()
		}
	}
	assert.Equal(t, accounts, listed)
}

func TestListingEndsWithItsContext(t *testing.T) {
	t.Parallel()
	proxy := testserver.NewProxy(t, testserver.Redis(t).Addr)
	client := redis.NewClient(&redis.Options{Addr: proxy.Addr, ReadTimeout: 20 * time.Second, MaxRetries: -1})
	t.Cleanup(func() { _ = client.Close() })
	require.NoError(t, client.Ping(t.Context()).Err())
	store := open(t, client)
	proxy.Silence()

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	var last error
	for _, err := range store.Periods(ctx, ledger.Query{Account: "acme"}) {
		last = err
	}
	assert.ErrorIs(t, last, context.DeadlineExceeded, "and not the socket's timeout")
}

func TestScriptFlush(t *testing.T) {
	client, store := start(t)
	s := remotetest.NewService(t, store, planlimit.PerMonth(1e9))
	load := remotetest.StartLoad(t, 8, func(i int) int { return s.Status(strconv.Itoa(i % 3)) })
	for range 10 {
		require.NoError(t, client.ScriptFlush(t.Context()).Err())
		load.Await(http.StatusOK, 20)
	}
	assert.Equal(t, load.Stop(), remotetest.Statuses{http.StatusOK: s.Used("")})
}

// go-redis reports the error of its last try, which here never sent the command.
func TestLostReplyThenRefusedHandshake(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	admin := testserver.RedisClient(t, server.Addr)
	setPassword := func(password string) {
		require.NoError(t, admin.ConfigSet(t.Context(), "requirepass", password).Err())
	}
	setPassword("old")
	proxy := testserver.NewProxy(t, server.Addr)
	client := redis.NewClient(&redis.Options{Addr: proxy.Addr, Password: "old", PoolSize: 1})
	t.Cleanup(func() { _ = client.Close() })
	store := open(t, client)
	s := remotetest.NewService(t, store, planlimit.PerMonth(10))
	require.Equal(t, remotetest.Statuses{http.StatusOK: 5}, s.Statuses("acme", 5))
	refund := s.Refund("acme", 2)

	setPassword("new") // which open connections outlive
	proxy.Once(testserver.DropReply, "qmonth")
	handshakes := proxy.Watch("hello")
	refunded := make(chan error, 1)
	go func() { refunded <- store.Adjust(t.Context(), refund) }()
	remotetest.Await(t, "refused handshakes", func() bool { return handshakes.Load() > 1 })
	setPassword("old")

	require.NoError(t, <-refunded)
	assert.Equal(t, 3, s.Used("acme"))
}

func TestVolatilePolicyEvictsNoQuota(t *testing.T) {
	client, store := start(t, "maxmemory 4mb", "maxmemory-policy volatile-lru")
	s := remotetest.NewService(t, store, planlimit.PerSecond(10), planlimit.PerMonth(1000))
	_, err := s.Decide(t.Context(), remotetest.Caller("acme"), planlimit.Cost(999))
	require.NoError(t, err)

	for i := range 400 {
		require.NoError(t, client.Set(t.Context(), "cache:"+strconv.Itoa(i), strings.Repeat("x", 1<<15), time.Hour).Err())
	}
	require.NotContains(t, client.Info(t.Context(), "stats").Val(), "\nevicted_keys:0\r")
	assert.Equal(t, 999, s.Used("acme"))
	assert.Equal(t, remotetest.Statuses{http.StatusOK: 1, http.StatusForbidden: 1}, s.Statuses("acme", 2))
}

func TestPolicyThatEvictsAnyKey(t *testing.T) {
	t.Parallel()
	client, store := start(t, "maxmemory-policy allkeys-lru")
	s := remotetest.NewService(t, store, planlimit.PerMonth(1e9))
	require.Equal(t, http.StatusOK, s.Status("acme"), "without maxmemory nothing is evicted")

	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "64mb").Err())
	remotetest.Await(t, "the policy to be noticed", func() bool { return s.Status("acme") == http.StatusServiceUnavailable })
	_, err := s.Decide(t.Context(), remotetest.Caller("acme"))
	assert.ErrorIs(t, err, ledger.ErrRejected)
	assert.ErrorContains(t, err, "maxmemory-policy is allkeys-lru")

	assert.Equal(t, http.StatusOK, remotetest.NewService(t, store, planlimit.PerSecond(1)).Status("acme"), "rolling limits work")
	assert.Equal(t, http.StatusOK, s.On(open(t, client, redisstore.AllowEviction())).Status("acme"))

	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory-policy", "noeviction").Err())
	assert.Equal(t, http.StatusOK, s.Status("acme"))
}

func TestFullServer(t *testing.T) {
	client, store := start(t)
	s := remotetest.NewService(t, store, planlimit.PerMonth(10))
	require.Equal(t, http.StatusOK, s.Status("acme"))

	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	_, err := s.Decide(t.Context(), remotetest.Caller("acme"))
	assert.ErrorContains(t, err, "OOM")
	assert.NotErrorIs(t, err, context.DeadlineExceeded, "the refusal is certain, so nobody waits")
	assert.Equal(t, 1, s.Used("acme"))

	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "0").Err())
	assert.Equal(t, http.StatusOK, s.Status("acme"))
	assert.Equal(t, 2, s.Used("acme"))
}

func TestDamagedHoldOrGrantChangesNothing(t *testing.T) {
	client, store := start(t)
	for _, field := range []string{"hmonth", "g=promo"} {
		for _, value := range []string{"", "junk", doubles(1, 2, 3)} {
			key := "planlimit::{" + field[:1] + "}"
			require.NoError(t, client.HSet(t.Context(), key, field, value).Err())
			now := time.Now().Unix()
			_, err := store.Charge(t.Context(), request(field[:1],
				ledger.Charge{Name: "month", Amount: 1, Max: 5, Start: now, End: now + 1000},
				ledger.Charge{Kind: ledger.Hold, Name: "month", Amount: 1, Window: time.Minute},
				ledger.Charge{Kind: ledger.Grant, Name: "month", Label: "promo", Max: 5}))
			assert.ErrorIs(t, err, ledger.ErrRejected)
			assert.ErrorContains(t, err, "malformed "+field)
			assert.Equal(t, map[string]string{field: value}, client.HGetAll(t.Context(), key).Val())
		}
	}
}

func TestDamagedAccountFailsAlone(t *testing.T) {
	client, store := start(t)
	for name, damage := range map[string]struct {
		command  []string
		message  string
		unlisted bool
	}{
		"unknown version":     {[]string{"HSET", "v", "3"}, "format 3", true},
		"short quota":         {[]string{"HSET", "q", "junk"}, "malformed qmonth", true},
		"short log":           {[]string{"HSET", "rhour", "junk"}, "malformed rhour", false},
		"log of endless size": {[]string{"HSET", "rhour", doubles(4e9, 0) + "\x00\x00\x00\x00\xff\xff\xff\xff\x00\x00"}, "malformed rhour", false},
		"another type":        {[]string{"SET", "junk"}, "WRONGTYPE", true},
	} {
		t.Run(name, func(t *testing.T) {
			s := remotetest.NewService(t, store, planlimit.PerHour(1e6), planlimit.PerMonth(1e6))
			require.Equal(t, http.StatusOK, s.Status("bad"))
			args := []any{damage.command[0], keyOf(s, "bad")}
			for _, arg := range damage.command[1:] {
				args = append(args, arg)
			}
			require.NoError(t, client.Do(t.Context(), args...).Err())

			bad := remotetest.StartLoad(t, 4, func(int) int { return s.Status("bad") })
			good := remotetest.StartLoad(t, 4, func(int) int { return s.Status("good") })
			bad.Await(http.StatusServiceUnavailable, 20)
			good.Await(http.StatusOK, 20)
			saw := bad.Stop()
			assert.Equal(t, saw.Only(http.StatusServiceUnavailable), saw)
			assert.Equal(t, good.Stop(), remotetest.Statuses{http.StatusOK: s.Used("good")})

			_, err := s.Decide(t.Context(), remotetest.Caller("bad"))
			assert.ErrorIs(t, err, ledger.ErrRejected)
			assert.ErrorContains(t, err, damage.message)
			_, err = s.Months("")
			assert.Equal(t, damage.unlisted, err != nil, "a listing fails rather than leave a quota out: %v", err)
		})
	}
}
