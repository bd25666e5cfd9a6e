package redisstore

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/planlimit/planlimit/internal/remote"
)

// fail records an attempt that brought no answers.
//
// An error from the server does not prove that the script never ran: it may be a
// proxy's, or come from the handshake of a connection that go-redis opened after
// losing the reply. Only a known refusal, in answer to the only copy, does.
func (c *command) fail(err error) {
	if redis.HasErrorPrefix(err, "WRONGTYPE") {
		c.reject(c.keys[0] + ": " + err.Error()) // there can be no receipt
		return
	}
	for _, job := range c.jobs {
		job.Withdraw()
	}
	sends := c.sends.Load()
	for _, job := range c.jobs {
		job.Err = err
		if sends > 1 || sends == 1 && !isRefusal(err) {
			job.Outcome = remote.InDoubt
		}
	}
}

// isRefusal reports whether err can only be the answer to the script itself, given
// before it has written anything.
func isRefusal(err error) bool {
	return redis.IsOOMError(err) || redis.HasErrorPrefix(err, "MISCONF") || redis.HasErrorPrefix(err, "MOVED ") ||
		redis.HasErrorPrefix(err, "CROSSSLOT") || says(err, "this user may not run", "'eval", "permissions to access") || cannotRunScript(err)
}

func cannotRunScript(err error) bool {
	return says(err, "Error compiling script", "nonexistent global variable", "in script shebang", "unknown command 'eval", "unknown command `eval")
}

func isRedirect(err error) bool {
	return redis.HasErrorPrefix(err, "MOVED ") || redis.HasErrorPrefix(err, "ASK ")
}

func isUnsupported(err error) bool {
	return says(err, "unknown command", "unknown subcommand", "not allowed", "not supported", "cluster support disabled")
}

// says reports whether err is from the server, and contains one of the phrases.
func says(err error, phrases ...string) bool {
	reply, ok := errors.AsType[redis.Error](err)
	return ok && slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(reply.Error(), phrase) })
}

// explain marks an error that only a change of set-up will end, and says what to
// change. It returns any other as it is.
func (b *backend) explain(err error) error {
	var advice string
	switch {
	case redis.IsAuthError(err):
		advice = "check the client's user and password"
	case redis.IsPermissionError(err), says(err, "The user executing the script can't", "ACL failure in script"):
		advice = "give the user the ACL in docs/stores.md"
	case cannotRunScript(err):
		advice = "the server cannot run the store's script, which needs Redis 7.0 or later, or Valkey, with EVAL and EVALSHA"
	case redis.HasErrorPrefix(err, "CROSSSLOT"):
		advice = "the server does not take keys of different slots"
	case b.plain && redis.HasErrorPrefix(err, "MOVED "):
		advice = "the account is on another of a cluster's primaries: use a redis.ClusterClient"
	default:
		return err
	}
	return fmt.Errorf("%w: %s: %w", remote.ErrSetup, advice, err)
}
