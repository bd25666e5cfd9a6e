package recordstore

import (
	"cmp"
	"context"
	"sync"
	"time"
)

// reload reads the records of a batch, and decides again. Among many replicas most
// guesses are wrong, and to find that out by a read costs the database a third of what
// a write that loses does. If the read fails, the guesses stand.
func (b *backend) reload(ctx context.Context, batch *Batch) *Batch {
	// The reads have no rule, which [Batch.Apply] would run, and so write.
	reads := make([]*Change, len(batch.Changes))
	for i, c := range batch.Changes {
		reads[i] = &Change{Steps: c.Steps}
		for j := range c.Steps {
			c.Steps[j].Write = false
		}
	}
	if sent := time.Now(); b.swap(ctx, &Batch{Changes: reads, From: batch.From}) == nil {
		b.reloads.noteRead(time.Since(sent))
		b.reloads.noteGuesses(reads)
		for _, read := range reads {
			b.cache.learn(read)
		}
		batch.From = b.clock.now()
	}
	for _, c := range batch.Changes {
		c.Steps = c.rule(b.cache.value, batch.From)
	}
	return batch
}

// reloads tells whether batches need reloading, and from the time that takes, whether
// statements queue at the database. Writes would not tell, as they also wait for the disk.
type reloads struct {
	mu      sync.Mutex
	stale   float64       // a moving average of the share of guesses that were wrong
	usual   time.Duration // a moving average
	fastest time.Duration // which slowly rises, as the database may have moved further away
}

const (
	// mostlyStale is the share at which half of the first guesses are wrong, since each of
	// those is followed by a right one.
	mostlyStale = 1.0 / 3

	// tolerableWait is how much longer than at their fastest reads may usually take.
	tolerableWait = time.Millisecond
)

// noteGuesses takes in changes that were worked out from the cache alone.
func (r *reloads) noteGuesses(changes []*Change) {
	const weight = 1.0 / 64
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range changes {
		if r.stale *= 1 - weight; !c.Applied {
			r.stale += weight
		}
	}
}

func (r *reloads) noteRead(took time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.usual, r.fastest = cmp.Or(r.usual, took), cmp.Or(r.fastest, took)
	r.usual += (took - r.usual) / 8
	r.fastest = min(took, r.fastest+(took-r.fastest)/4096)
}

func (r *reloads) needed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stale > mostlyStale
}

// congested is false while nothing is reloaded, as the times are then out of date.
func (r *reloads) congested() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stale > mostlyStale && r.usual > r.fastest+tolerableWait
}
