package failover_test

import (
	"context"
	"database/sql"
	"io"
	"log/slog"
	"strconv"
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
	"github.com/planlimit/planlimit/sqlstore"
	"github.com/planlimit/planlimit/storetest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	remotetest.WaitTogether()
	m.Run()
}

func redisTarget(t *testing.T) remotetest.Target {
	return remotetest.Target{
		Server: testserver.Redis(t), Source: func(addr string) string { return addr }, Write: []string{"qmonth"},
		Open: func(_ context.Context, addr string, logger *slog.Logger) (remotetest.Store, io.Closer, error) {
			client := redis.NewClient(&redis.Options{Addr: addr})
			store, err := redisstore.New(client, redisstore.WithLogger(logger))
			return store, client, err
		},
	}
}

func postgresTarget(t *testing.T) remotetest.Target {
	return remotetest.Target{
		Server: testserver.Postgres(t), Source: testserver.PostgresURL, Write: []string{"q month"},
		Open: func(ctx context.Context, url string, logger *slog.Logger) (remotetest.Store, io.Closer, error) {
			db, err := sql.Open("pgx", url)
			if err != nil {
				return nil, nil, err
			}
			store, err := sqlstore.NewPostgres(ctx, db, sqlstore.WithLogger(logger))
			return store, db, err
		},
	}
}

func TestConformanceOnRedis(t *testing.T) {
	target := redisTarget(t)
	storetest.Run(t, func(t *testing.T) planlimit.Store { return around(t, target.Store(t)) })
}

func TestOnRedis(t *testing.T)    { onServer(t, redisTarget) }
func TestOnPostgres(t *testing.T) { onServer(t, postgresTarget) }

func onServer(t *testing.T, start func(*testing.T) remotetest.Target) {
	t.Parallel()
	target := start(t)
	for name, fault := range map[string]testserver.Fault{
		"a lost reply":    testserver.DropReply,
		"a stalled reply": testserver.StallReply,
		"a lost command":  testserver.DropCommand,
		"a second outage": testserver.DropAndDown,
	} {
		t.Run("the hand-over counts once through "+name, func(t *testing.T) {
			t.Parallel()
			handOverThrough(t, target, fault)
		})
	}
	for name, test := range map[string]func(*testing.T, remotetest.Target){
		"outages under load lose and double nothing":             outagesUnderLoad,
		"a hasty caller gets its own error":                      hastyCallerGetsItsOwnError,
		"a rolling charge from an outage is settled after it":    rollingChargeIsSettledAfterwards,
		"Close lists a call whose reply was lost as unconfirmed": lostReplyIsUnconfirmed,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, target)
		})
	}
}

func rollingChargeIsSettledAfterwards(t *testing.T, target remotetest.Target) {
	remote, proxy := target.Proxied(t)
	s := remotetest.NewService(t, around(t, remote), planlimit.PerHour(10_000).CountCost()).Hasty()
	direct := s.On(target.Store(t)).With(planlimit.WithStoreTimeout(time.Minute))
	awaitUsed := func(want int64) {
		remotetest.Await(t, "the count", func() bool {
			usage, err := direct.Usage(t.Context(), remotetest.Caller("acme"))
			return assert.NoError(t, err) && usage[0].Used == want
		})
	}
	proxy.Down()
	d, err := s.Decide(t.Context(), remotetest.Caller("acme"), planlimit.Cost(8000))
	require.NoError(t, err)
	require.True(t, d.Allowed && d.Degraded)
	proxy.Up()
	awaitUsed(8000)
	if err := d.Settle(t.Context(), 100); err != nil {
		require.ErrorIs(t, err, ledger.ErrPending)
	}
	awaitUsed(100)
}

func lostReplyIsUnconfirmed(t *testing.T, target remotetest.Target) {
	remote, proxy := target.Proxied(t)
	store := around(t, remote)
	s := remotetest.NewService(t, store, tenAMonth...)
	require.Equal(t, ok, s.Status("acme"))
	proxy.Once(testserver.DropAndDown, target.Write...)
	require.Equal(t, statuses{ok: 5}, s.With(planlimit.WithStoreTimeout(500*time.Millisecond)).Statuses("acme", 5))
	remotetest.AwaitFault(t, proxy)

	var lost *ledger.LostError
	require.ErrorAs(t, store.Close(), &lost)
	require.Len(t, lost.Unsent, 1)
	require.Len(t, lost.Unconfirmed, 1)
	assert.EqualValues(t, 1, lost.Unconfirmed[0].Used)
	assert.EqualValues(t, 6, s.On(target.Store(t)).Used("acme")+int(lost.Unsent[0].Used), "the statement and Unsent come to what was served")
	proxy.Up() // so that the remote store closes at once
}

func handOverThrough(t *testing.T, target remotetest.Target, fault testserver.Fault) {
	remote, proxy := target.Proxied(t)
	store := around(t, remote)
	s := remotetest.NewService(t, store, tenThenOverage...)
	direct := s.On(target.Store(t))
	require.Equal(t, statuses{ok: 8}, direct.Statuses("acme", 8))

	// A read finds the outage, so that the first write to the month is the hand-over.
	proxy.Down()
	_, err := s.Hasty().Usage(t.Context(), remotetest.Caller("acme"))
	require.NoError(t, err)
	require.Equal(t, statuses{ok: 7}, s.Hasty().Statuses("acme", 7))
	proxy.Once(fault, target.Write...)
	proxy.Up()
	remotetest.AwaitFault(t, proxy)
	require.Equal(t, statuses{ok: 5}, s.Hasty().Statuses("acme", 5))
	if fault == testserver.DropAndDown {
		proxy.Up()
	}

	direct.AwaitUsed("acme", 20)
	require.NoError(t, store.Close())
	require.NoError(t, remote.Close())
	assert.Equal(t, [][2]int64{{20, 10}}, months(t, direct, "acme"))
}

func outagesUnderLoad(t *testing.T, target remotetest.Target) {
	remote, proxy := target.Proxied(t)
	store := around(t, remote)
	s := remotetest.NewService(t, store, planlimit.PerSecond(1e6), planlimit.PerMonth(10).WithOverage()).Hasty()
	load := remotetest.StartLoad(t, 8, func(i int) int {
		time.Sleep(2 * time.Millisecond)
		return s.Status(strconv.Itoa(i % 4))
	})
	for _, outage := range []func(){proxy.Down, proxy.Silence, proxy.Down} {
		load.Await(ok, 100)
		outage()
		load.Await(ok, 100)
		proxy.Up()
		remotetest.Await(t, "the hand-over", func() bool {
			_, err := s.Months("")
			return err == nil
		})
	}
	saw := load.Stop()
	require.NoError(t, store.Close())
	require.NoError(t, remote.Close())

	direct := s.On(target.Store(t))
	assert.Equal(t, saw, statuses{ok: direct.Used("")})
	used := int64(direct.Used("0"))
	assert.Equal(t, [][2]int64{{used, used - 10}}, months(t, direct, "0"))
}
