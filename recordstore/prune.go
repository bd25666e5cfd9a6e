package recordstore

import (
	"context"
	"time"
)

// Prune implements [remote.Backend]. It takes a page at a time, which is little
// enough not to hold up the requests that wait behind it.
func (b *backend) Prune(ctx context.Context) (rest time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	b.losses.prune()
	b.cache.prune(b.clock.now())
	pruner, ok := b.db.(Pruner)
	if !ok {
		return b.prunePage(ctx)
	}
	n, err := pruner.Prune(ctx, pageSize)
	if n == pageSize {
		return 5 * time.Millisecond, err
	}
	return 10 * time.Second, err
}

// prunePage deletes what has expired in the next page of the whole database.
func (b *backend) prunePage(ctx context.Context) (rest time.Duration, err error) {
	records, err := b.db.List(ctx, Page{From: b.pruned, Size: pageSize})
	if err != nil {
		return 0, err
	}
	batch := &Batch{From: b.clock.now()}
	for _, r := range records {
		if r.Expires <= batch.From.Unix() {
			batch.Changes = append(batch.Changes, &Change{Steps: []Step{{Record: Record{Key: r.Key}, Old: r.Value, Write: true}}})
		}
	}
	if batch.Changes != nil {
		err = b.swap(ctx, batch)
	}
	if len(records) < pageSize {
		b.pruned = Key{}
		return time.Minute, err
	}
	b.pruned = records[len(records)-1].next()
	return 20 * time.Millisecond, err
}
