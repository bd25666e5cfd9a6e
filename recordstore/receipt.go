package recordstore

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/planlimit/planlimit/internal/remote"
)

// A receipt is a record, "w NUMBER INDEX...", that each batch writes along with its
// changes, so that after a lost reply it tells which of them counted. The record
// serves the next batch unless it is left in doubt.

// Fenced is the value of a receipt whose batch has been given up. It keeps that
// batch from being applied if it arrives late.
const Fenced = "x"

func receiptRecord(r remote.Receipt, now time.Time) Record {
	expires := now.Add(remote.AdjustTTL + time.Hour).Truncate(time.Hour)
	return Record{Key{Part: r.Slot}, "w " + strconv.FormatUint(r.Seq, 10), expires.Unix()}
}

// resolve finds out what became of the jobs of a batch whose reply was lost.
func (b *backend) resolve(ctx context.Context, receipt remote.Receipt, jobs []*remote.Job) {
	applied, err := b.fence(ctx, receipt)
	for _, job := range jobs {
		switch {
		case err != nil:
			job.Err = fmt.Errorf("asking after a lost reply: %w", err)
		case slices.Contains(applied, strconv.Itoa(job.Place)):
			job.Outcome = remote.Applied
		default:
			job.Outcome = remote.NotApplied
		}
	}
}

// fence returns the indexes of the changes that a batch has written, having made
// sure that it writes none later. A receipt that it finds it writes again, which makes it
// durable: see [Batch.MayShowEarly].
func (b *backend) fence(ctx context.Context, receipt remote.Receipt) (applied []string, err error) {
	c := &Change{Steps: []Step{{Record: receiptRecord(receipt, b.clock.now()), Write: true}}}
	step, written := &c.Steps[0], c.Steps[0].Value+" "
	for range 3 { // to learn the value, to replace it, and in case that was too late
		step.Value, applied = Fenced, nil
		if indexes, ok := strings.CutPrefix(step.Old, written); ok {
			step.Value, applied = step.Old, strings.Fields(indexes)
		}
		if err := b.swap(ctx, &Batch{Changes: []*Change{c}, From: b.clock.now()}); err != nil {
			return nil, err
		}
		if c.Applied {
			return applied, nil
		}
		if step.Old == Fenced {
			return nil, nil
		}
	}
	return nil, ErrConflict
}
