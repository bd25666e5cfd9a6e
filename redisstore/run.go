package redisstore

import (
	"context"
	"fmt"
	"slices"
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
		b.send(ctx, "", jobs, finish)
		return
	}

	// Nodes are asked side by side, so that one that is down holds up no other.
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
		sending.Go(func() { b.send(ctx, node, jobs, finish) })
	}
	sending.Wait()
}

// commands returns those that take jobs to a node. On Cluster a script may touch
// one hash slot only, so there each account gets its own.
func (b *backend) commands(node string, jobs []*remote.Job) (commands []*command) {
	fresh, inDoubt := remote.Sort(jobs)
	for _, jobs := range inDoubt {
		commands = append(commands, b.newInquiry(jobs))
	}
	size := len(jobs)
	if b.cluster != nil {
		size = 1
	}
	for jobs := range slices.Chunk(fresh, size) {
		commands = append(commands, b.newCommand(node, jobs))
	}
	return commands
}

// receiptKey returns the hash with the receipt of job's command. On Cluster that
// has to be the account's, where one slot will do, as it has one job at a time.
func (b *backend) receiptKey(job *remote.Job) string {
	if b.cluster != nil {
		return accountKey(job.Limiter, job.Account)
	}
	return receiptsKey
}

func (b *backend) nextReceipt() remote.Receipt {
	if b.cluster != nil {
		return b.receipts.In(b.ownSlot)
	}
	return b.receipts.Next()
}

// send runs jobs on one node. go-redis ignores deadlines on the socket by default,
// so a timer finishes them if it takes too long.
func (b *backend) send(ctx context.Context, node string, jobs []*remote.Job, finish func([]*remote.Job)) {
	commands := b.commands(node, jobs)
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
		reply, err := replies[i].Text()
		if err != nil {
			c.fail(err)
			continue
		}
		if safe := c.readReply(reply); safe && !c.inquires {
			b.policyChecked.Store(node, time.Now())
		}
		if b.cluster == nil && !c.inquires {
			b.receipts.Reuse(c.receipt)
		}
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

// skips is the script's first argument, which says what jobs to leave out.
// go-redis asks for it as it writes to the socket, and again each time it repeats
// the command. That is the last moment at which a job can be withdrawn, and the
// only way to know whether it was ever sent.
type skips struct {
	jobs     []*remote.Job
	inquires bool // after another command, and applies nothing itself
	sends    atomic.Int32
}

func (s *skips) MarshalBinary() ([]byte, error) {
	repeated := s.sends.Add(1) > 1
	b := appendBool(make([]byte, 0, 1+len(s.jobs)), repeated || s.inquires) // an earlier copy may be on its way
	for _, job := range s.jobs {
		b = appendBool(b, job.Withdrawn())
	}
	return b, nil
}

// String is for hooks that log commands.
func (*skips) String() string { return "skips" }

// fail records an attempt that brought no answers. An error from the server does
// not prove that the script never ran: it may be a proxy's, or come from the
// handshake of a connection that go-redis opened after losing the reply. Only a
// refusal to write, in answer to the only copy, does.
func (c *command) fail(err error) {
	if redis.HasErrorPrefix(err, "WRONGTYPE") {
		c.reject(c.keys[0] + ": " + err.Error()) // there can be no receipt
		return
	}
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
