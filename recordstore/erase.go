package recordstore

import (
	"context"
	"errors"
	"time"
)

// Erase implements planlimit.Store.
func (s *Store) Erase(ctx context.Context, limiter, account string) error {
	if err := checkAccount(limiter, account); err != nil {
		return err
	}
	b, own := s.backend, Key{limiter, account, ""}
	if err := b.queue.Flush(ctx, limiter, account); err != nil {
		return err
	}
	defer b.cache.forget(own)
	defer b.losses.forget(own)
	// A period that closes during the first pass moves to a record which that may miss.
	for range 2 {
		for records, err := range b.pages(ctx, Page{From: own}) {
			if err == nil && len(records) > 0 {
				err = b.delete(ctx, own, records)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// delete removes some records of an account, and its own, whatever their values.
func (b *backend) delete(ctx context.Context, own Key, records []Record) error {
	c := &Change{Steps: []Step{{Record: Record{Key: own}, Write: true}}}
	for _, r := range records {
		if r.Key == own {
			c.Steps = c.Steps[:0]
		}
		c.Steps = append(c.Steps, Step{Record: Record{Key: r.Key}, Old: r.Value, Write: true})
	}
	c.rule = func(value func(Key) string, _ time.Time) []Step {
		for i := range c.Steps {
			c.Steps[i].Old = value(c.Steps[i].Key)
		}
		return c.Steps
	}
	for {
		err := b.swap(ctx, &Batch{Changes: []*Change{c}, From: b.clock.now(), Contended: true})
		if err == nil && c.Applied || err != nil && !errors.Is(err, ErrConflict) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Millisecond):
		}
	}
}
