package redisstore

import (
	"cmp"
	"context"
	"embed"
	"regexp"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

//go:embed lua
var luaFiles embed.FS

// parts are what a command needs of the script beyond charges to windows and quotas.
// The server makes each of a script's functions anew on every run, which would cost
// a plain decision as much as deciding it, so a command runs no more than it needs.
type parts uint8

const (
	holdsAndGrants parts = 1 << iota
	adjustments
	otherSlots // than that of its keys

	allParts = holdsAndGrants | adjustments | otherSlots
)

// With a shebang, a server that is full or a replica refuses a script before it
// starts. Deleting and reading have to work on a full one, and reading must not on
// a replica, which may be behind.
var (
	pruneScript = newScript("#!lua flags=allow-oom", "layout", "server", "prune")
	eraseScript = newScript("#!lua flags=allow-oom", "layout", "server", "erase")
	readScript  = newScript("#!lua flags=allow-oom", "read")
)

var countScripts = sync.OnceValue(func() (scripts [allParts + 1]*redis.Script) {
	for p := range allParts + 1 {
		shebang, files := "#!lua", []string{"layout", "server", "account", "log"}
		if p&otherSlots != 0 {
			shebang += " flags=allow-cross-slot-keys"
		}
		if p&holdsAndGrants != 0 {
			files = append(files, "hold", "grant")
		}
		files = append(files, "row", "period", "quota")
		if p&adjustments != 0 {
			files = append(files, "adjust_log", "adjust_quota", "adjust")
		}
		scripts[p] = newScript(shebang, append(files, "request", "batch")...)
	}
	return scripts
})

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
	return redis.NewScript(inlineConstants(strings.Join(source, "\n")))
}

var (
	constantName  = regexp.MustCompile(`\b[A-Z][A-Z_]+\b`)
	constantsLine = regexp.MustCompile(`(?m)^local ([A-Z_, ]+) = ([^({\n]+?)( --.*)?$`)
)

// inlineConstants puts the value of each upper-case local that is a literal in place
// of its name. Lua 5.1 has no constants, and a variable that functions share costs
// time on each run and each use.
func inlineConstants(source string) string {
	values := map[string]string{}
	for _, line := range constantsLine.FindAllStringSubmatch(source, -1) {
		literals := strings.Split(line[2], ", ")
		for i, name := range strings.Split(line[1], ", ") {
			values[name] = "(" + literals[i] + ")"
		}
	}
	return constantName.ReplaceAllStringFunc(constantsLine.ReplaceAllString(source, ""), func(name string) string {
		return cmp.Or(values[name], name)
	})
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
