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
// sure that it writes none later.
func (b *backend) fence(ctx context.Context, receipt remote.Receipt) (applied []string, err error) {
	step := Step{Record: receiptRecord(receipt, b.clock.now()), Write: true}
	written := step.Value + " "
	step.Value = Fenced
	c := &Change{Steps: []Step{step}}
	for range 3 { // to learn the value, to replace it, and in case that was too late
		if err := b.swap(ctx, &Batch{Changes: []*Change{c}, From: b.clock.now()}); err != nil {
			return nil, err
		}
		found := c.Steps[0].Old
		if indexes, ok := strings.CutPrefix(found, written); ok {
			return strings.Fields(indexes), nil
		}
		if c.Applied || found == Fenced {
			return nil, nil
		}
	}
	return nil, ErrConflict
}
