package failover_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/remotetest"
	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/redisstore"
)

func TestCrossSlotIsNoOutage(t *testing.T) {
	t.Parallel()
	addr := testserver.RedisClusterOf(t, 1)[0].Addr
	client, hook := testserver.RedisClient(t, addr), new(scatter)
	client.AddHook(hook)
	remote, err := redisstore.New(client, redisstore.WithLogger(quiet))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, remote.Close()) })
	var log bytes.Buffer
	s := remotetest.NewService(t, around(t, remote), tenAMonth...).With(planlimit.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	servedByRedis := func(why string) {
		d, err := s.Decide(t.Context(), remotetest.Caller("acme"))
		require.NoError(t, err, why)
		assert.True(t, d.Allowed && !d.Degraded, why)
	}

	servedByRedis("the cluster refuses a command for many accounts, so they are sent apart")
	require.EqualValues(t, 1, hook.refusals.Load())

	hook.on.Store(true)
	assert.Equal(t, statuses{unavailable: 3}, s.Statuses("acme", 3), "it refuses a command for one account too")
	assert.Contains(t, log.String(), "does not take keys of different slots: CROSSSLOT")

	hook.on.Store(false)
	servedByRedis("the set-up is fixed")
	assert.Equal(t, 2, s.Used("acme"))
}

// While it is on, a scatter moves the second key of each decision to another slot.
// Only so does a real server refuse a command for one account, whose keys are the same.
type scatter struct {
	on       atomic.Bool
	refusals atomic.Int32 // of decisions, with CROSSSLOT
}

func (*scatter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*scatter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h *scatter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		const keyCount, secondKey = 2, 4
		args := cmd.Args()
		decides := strings.HasPrefix(cmd.Name(), "eval") && args[keyCount] == 2 && len(args) > secondKey+1
		if decides && h.on.Load() {
			args[secondKey] = "planlimit:{elsewhere}"
		}
		err := next(ctx, cmd)
		if decides && redis.HasErrorPrefix(err, "CROSSSLOT") {
			h.refusals.Add(1)
		}
		return err
	}
}
