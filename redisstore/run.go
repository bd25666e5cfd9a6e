package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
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
		b.runOn(ctx, nil, jobs, finish)
		return
	}

	// Primaries are asked side by side, so that one that is down holds up no other.
	var sending sync.WaitGroup
	defer sending.Wait()
	left := b.byPrimary(ctx, jobs, finish)
	for primary, jobs := range left {
		if delete(left, primary); len(left) > 0 {
			sending.Go(func() { b.runOn(ctx, primary, jobs, finish) })
		} else {
			b.runOn(ctx, primary, jobs, finish)
		}
	}
}

// byPrimary sorts jobs by where they go, and finishes those with nowhere to go.
func (b *backend) byPrimary(ctx context.Context, jobs []*remote.Job, finish func([]*remote.Job)) map[*redis.Client][]*remote.Job {
	sorted := map[*redis.Client][]*remote.Job{}
	var stranded []*remote.Job
	var err error
	for _, job := range jobs {
		key := accountKey(job.Limiter, job.Account)
		if job.Outcome == remote.InDoubt {
			key = b.receiptKey(job.Receipt.Slot, job)
		}
		var primary *redis.Client
		if err == nil || errors.Is(err, redis.ErrClusterTopologyUnhealthy) { // any other error is of every slot
			primary, err = b.cluster.MasterForKey(ctx, key)
		}
		if err != nil {
			job.Err, stranded = b.explain(err), append(stranded, job)
		} else {
			sorted[primary] = append(sorted[primary], job)
		}
	}
	if len(stranded) > 0 {
		finish(stranded)
	}
	return sorted
}

// runOn runs jobs on one of a cluster's primaries, or if that is nil on whatever
// the client connects to.
func (b *backend) runOn(ctx context.Context, primary *redis.Client, jobs []*remote.Job, finish func([]*remote.Job)) {
	var addr string
	if primary != nil {
		addr = primary.Options().Addr
	}
	n := b.node(addr)
	grouping, check := n.state()

	fresh, inDoubt := remote.Sort(jobs)
	if len(inDoubt) > 0 {
		var lookups []*command
		for _, jobs := range inDoubt {
			lookups = append(lookups, b.newLookup(jobs))
		}
		var looking sync.WaitGroup
		defer looking.Wait()
		looking.Go(func() { finish(b.send(ctx, b.client, n, lookups, finish)) })
	}

	switch {
	case len(fresh) == 0:
		return
	case grouping == together:
		fresh = b.sendAsOne(ctx, b.client, n, b.newCommand(fresh, together, n.slots.Take(), check), finish)
	case grouping == acrossSlots:
		// The primary's own client follows no redirect. After an ASK, the script would
		// take an account whose slot is being imported for a new one.
		if slot, ok := b.slotOn(ctx, n, primary); ok {
			fresh = b.sendAsOne(ctx, primary, n, b.newCommand(fresh, acrossSlots, slot, check), finish)
		}
	}
	if len(fresh) > 0 {
		var commands []*command
		for job := range slices.Chunk(fresh, 1) {
			commands = append(commands, b.newCommand(job, apart, b.apartSlot, check))
		}
		finish(b.send(ctx, b.client, n, commands, finish))
	}
}

// sendAsOne sends a command for many accounts. It returns the jobs that the
// server will only take apart, and finishes the others.
func (b *backend) sendAsOne(ctx context.Context, client redis.Cmdable, n *node, c *command, finish func([]*remote.Job)) (left []*remote.Job) {
	jobs := b.send(ctx, client, n, []*command{c}, finish)
	if len(jobs) == 0 {
		return nil
	}
	if jobs[0].Outcome != remote.InDoubt {
		n.slots.Free(c.receipt.Slot)
	}
	passedOver := func(job *remote.Job) bool {
		return job.Outcome == remote.NotApplied && job.Err == nil && !job.Withdrawn()
	}
	if slices.ContainsFunc(jobs, passedOver) {
		var done []*remote.Job
		for _, job := range jobs {
			if passedOver(job) {
				left = append(left, job)
			} else {
				done = append(done, job)
			}
		}
		jobs = done
	}
	finish(jobs)
	return left
}

// send runs commands in one round trip, and returns their jobs with the outcomes
// set. go-redis ignores deadlines on the socket by default, so if that takes too
// long a timer finishes the jobs, and send returns none.
func (b *backend) send(ctx context.Context, client redis.Cmdable, n *node, commands []*command, finish func([]*remote.Job)) []*remote.Job {
	jobs, needs := slices.Clip(commands[0].jobs), commands[0].needs
	for _, c := range commands[1:] {
		jobs, needs = append(jobs, c.jobs...), needs|c.needs
	}
	watchdog := time.AfterFunc(giveUpAfter, func() {
		for _, c := range commands {
			c.fail(errSilent)
		}
		b.suspectTopology()
		finish(jobs)
	})
	replies := evalEach(ctx, client, countScripts()[needs], len(commands), func(i int) ([]string, []any) {
		if commands[i].sends.Load() > 0 {
			commands[i].sends.Add(-1) // the copy that met NOSCRIPT has done nothing
		}
		return commands[i].keys, commands[i].args
	})
	if !watchdog.Stop() {
		return nil
	}
	for i, c := range commands {
		if reply, err := replies[i].Text(); err != nil {
			b.noteFailure(n, c, err)
		} else if found := c.readReply(reply); !c.looksUp {
			b.noteSetup(n, found)
		}
	}
	return jobs
}

// noteFailure leaves the jobs of c untouched if they can still be sent apart.
func (b *backend) noteFailure(n *node, c *command, err error) {
	b.suspectTopology()
	switch {
	case c.sends.Load() > 1 && c.grouping == together && redis.HasErrorPrefix(err, "CROSSSLOT"):
		n.keepApart()
		c.fail(err) // which is no fault of the set-up
	case c.sends.Load() > 1 || c.grouping == apart:
		c.fail(b.explain(err))
	case c.grouping == acrossSlots && isRedirect(err):
	case isRedirect(err), redis.HasErrorPrefix(err, "CROSSSLOT"), c.grouping == acrossSlots && cannotRunScript(err):
		n.keepApart()
	default:
		c.fail(b.explain(err))
	}
}

func (b *backend) noteSetup(n *node, found findings) {
	if found&goodSetup != 0 {
		n.passedCheck()
	}
	if found&clusterNode != 0 && b.cluster != nil {
		n.tryAcrossSlots()
	}
}

// suspectTopology has a cluster's client ask who owns the slots, in the
// background. By itself it may go on trying a dead primary for a minute.
func (b *backend) suspectTopology() {
	if b.cluster != nil {
		b.cluster.ReloadState(context.Background())
	}
}
