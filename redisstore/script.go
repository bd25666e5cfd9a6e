package redisstore

import (
	"context"
	"embed"
	"strings"

	"github.com/redis/go-redis/v9"
)

//go:embed lua
var luaFiles embed.FS

// With a shebang, a server that is full or a replica refuses a script before it
// starts. Pruning and reading have to work on a full one, and reading must not on
// a replica, which may be behind.
var (
	countFiles = []string{"layout", "server", "account", "log", "hold", "grant", "row", "period", "quota", "request", "batch"}

	countScript       = newScript("#!lua", countFiles...)
	acrossSlotsScript = newScript("#!lua flags=allow-cross-slot-keys", countFiles...)
	pruneScript       = newScript("#!lua flags=allow-oom", "layout", "server", "prune")
	readScript        = newScript("#!lua flags=allow-oom", "read")
)

// newScript joins files, of which each sees the locals of those before it.
func newScript(shebang string, files ...string) *redis.Script {
	source := []string{shebang}
	for _, name := range files {
		text, err := luaFiles.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source = append(source, string(text))
	}
	return redis.NewScript(strings.Join(source, "\n"))
}

// evalEach runs script n times in one round trip. On a server that has yet to be
// sent its source that takes two, and input is called again.
func evalEach(ctx context.Context, client redis.Cmdable, script *redis.Script, n int, input func(i int) (keys []string, args []any)) []*redis.Cmd {
	send := func() {}
	if n > 1 {
		pipe := client.Pipeline()
		client, send = pipe, func() { _, _ = pipe.Exec(ctx) } // each reply has its own error
	}
	replies := make([]*redis.Cmd, n)
	for i := range replies {
		keys, args := input(i)
		replies[i] = script.EvalSha(ctx, client, keys, args...)
	}
	send()
	for i, reply := range replies {
		if redis.HasErrorPrefix(reply.Err(), "NOSCRIPT") {
			keys, args := input(i)
			replies[i] = script.Eval(ctx, client, keys, args...)
		}
	}
	send()
	return replies
}
