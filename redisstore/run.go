package redisstore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/planlimit/planlimit/internal/remote"
)

// giveUpAfter is how long a reply is awaited before another connection asks
// what became of the command.
const giveUpAfter = time.Second

var errSilent = fmt.Errorf("no reply within %v", giveUpAfter)

// Run implements [remote.Backend].
func (b *backend) Run(ctx context.Context, jobs []*remote.Job, finish func([]*remote.Job)) {
	b.jobs.Add(int64(len(jobs)))
	ctx, cancel := context.WithTimeout(ctx, giveUpAfter)
	defer cancel()
	if b.cluster == nil {
		b.send(ctx, "", jobs, []*command{b.newCommand("", jobs)}, finish)
		return
	}

	// A script may touch one slot only, so each account gets its own. Nodes are
	// asked side by side, so that one that is down holds up no other.
	byNode := map[string][]*remote.Job{}
	for i, job := range jobs {
		node, err := b.cluster.MasterForKey(ctx, accountKey(job.Limiter, job.Account))
		if err != nil {
			for _, job := range jobs[i:] {
				job.Err = err
			}
			finish(jobs[i:])
			break
		}
		addr := node.Options().Addr
		byNode[addr] = append(byNode[addr], job)
	}
	var sending sync.WaitGroup
	for node, jobs := range byNode {
		sending.Go(func() {
			commands := make([]*command, len(jobs))
			for i := range jobs {
				commands[i] = b.newCommand(node, jobs[i:i+1])
			}
			b.send(ctx, node, jobs, commands, finish)
		})
	}
	sending.Wait()
}

// send runs the commands for one node, which between them hold jobs. go-redis
// ignores deadlines on the socket by default, so a timer finishes the jobs if it
// takes too long.
func (b *backend) send(ctx context.Context, node string, jobs []*remote.Job, commands []*command, finish func([]*remote.Job)) {
	watchdog := time.AfterFunc(giveUpAfter, func() {
		for _, c := range commands {
			c.fail(errSilent)
		}
		finish(jobs)
	})
	replies := evalEach(ctx, b.client, countScript, len(commands), func(i int) ([]string, []any) {
		return commands[i].keys, commands[i].args
	})
	if !watchdog.Stop() {
		return
	}
	for i, c := range commands {
		answers, err := replies[i].StringSlice()
		if err == nil && len(answers) != 1+len(c.jobs) {
			err = errors.New("the script's reply has the wrong length")
		}
		if err != nil {
			c.fail(err)
			continue
		}
		if c.checksPolicy && answers[0] == "" {
			b.policyChecked.Store(node, time.Now())
		}
		c.readAnswers(answers[1:])
	}
	finish(jobs)
}

// evalEach runs script n times in one round trip, or in two on a server that has
// yet to be sent its source.
func evalEach(ctx context.Context, client redis.Cmdable, script *redis.Script, n int, input func(i int) (keys []string, args []any)) []*redis.Cmd {
	if n == 1 {
		keys, args := input(0)
		return []*redis.Cmd{script.Run(ctx, client, keys, args...)}
	}
	replies := make([]*redis.Cmd, n)
	pipe := client.Pipeline()
	for i := range replies {
		keys, args := input(i)
		replies[i] = script.EvalSha(ctx, pipe, keys, args...)
	}
	_, _ = pipe.Exec(ctx) // each reply has its own error
	for i, reply := range replies {
		if redis.HasErrorPrefix(reply.Err(), "NOSCRIPT") {
			keys, args := input(i)
			replies[i] = script.Eval(ctx, pipe, keys, args...)
		}
	}
	_, _ = pipe.Exec(ctx)
	return replies
}

func (b *backend) needsPolicyCheck(node string) bool {
	checked, ok := b.policyChecked.Load(node)
	return !b.allowEviction && (!ok || time.Since(checked.(time.Time)) > time.Second)
}

// modes is the script's first argument, which says what to do with each job.
// go-redis asks for it as it writes to the socket, and again each time it repeats
// the command. That is the last moment at which a job can be withdrawn, and the
// only way to know whether it was ever sent.
type modes struct {
	jobs    []*remote.Job
	inDoubt []bool
	sends   atomic.Int32
}

func (m *modes) MarshalBinary() ([]byte, error) {
	repeated := m.sends.Add(1) > 1
	b := make([]byte, len(m.jobs))
	for i, job := range m.jobs {
		switch withdrawn := job.Withdrawn(); {
		case withdrawn && (repeated || m.inDoubt[i]):
			b[i] = 'r' // resolve
		case withdrawn:
			b[i] = 's' // skip
		case repeated:
			b[i] = 'b' // apply, and leave a receipt even for a refusal, in case the first copy is still on its way
		default:
			b[i] = 'a' // apply
		}
	}
	return b, nil
}

// String is for hooks that log commands.
func (*modes) String() string { return "modes" }

// fail records an attempt that brought no answers. An error from the server does
// not prove that the script never ran: it may be a proxy's, or come from the
// handshake of a connection that go-redis opened after losing the reply. Only a
// refusal to write, in answer to the only copy, does.
func (c *command) fail(err error) {
	for _, job := range c.jobs {
		job.Withdraw()
	}
	sends := c.sends.Load()
	refused := redis.IsOOMError(err) || redis.HasErrorPrefix(err, "MISCONF")
	for _, job := range c.jobs {
		job.Err = err
		if sends > 1 || sends == 1 && !refused {
			job.Outcome = remote.InDoubt
		}
	}
}
