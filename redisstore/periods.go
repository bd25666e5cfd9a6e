package redisstore

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"strings"

	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

// Periods implements planlimit.Store. SCAN may repeat a key, so a listing of all
// accounts remembers their names until it ends. On Cluster it fails if slots
// move meanwhile.
func (s *Store) Periods(ctx context.Context, q ledger.Query) iter.Seq2[ledger.Period, error] {
	return remote.Periods(q, s.backend.describe, func(page func([]ledger.Period) bool) error {
		return s.backend.listPromptly(ctx, q, page)
	})
}

// listPromptly passes each account's periods to page, until that returns false or ctx
// is done. go-redis ignores a context on the socket, so another goroutine waits there.
func (b *backend) listPromptly(ctx context.Context, q ledger.Query, page func([]ledger.Period) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pages, taken, done := make(chan []ledger.Period, 1), make(chan struct{}, 1), make(chan error, 1)
	go func() {
		done <- b.eachAccount(ctx, q.Limiter, q.Account, func(account string, fields []string) error {
			periods, err := periodsIn(account, fields)
			if err != nil {
				return err
			}
			pages <- periods
			select {
			case <-taken:
			case <-ctx.Done():
			}
			return ctx.Err()
		})
	}()
	for {
		select {
		case periods := <-pages:
			if !page(periods) {
				return nil
			}
			taken <- struct{}{}
		case err := <-done:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// A visitor takes an account's fields, each followed by its value.
type visitor func(account string, fields []string) error

// eachAccount visits one account of a limiter, or if that is empty all of them.
func (b *backend) eachAccount(ctx context.Context, limiter, account string, visit visitor) error {
	if account != "" {
		return b.readAccounts(ctx, []string{accountKey(limiter, account)}, visit)
	}
	primaries, err := b.primaries(ctx)
	if err != nil {
		return err
	}
	before, err := settledSlots(primaries)
	if err != nil {
		return err
	}
	seen := map[string]struct{}{}
	for _, p := range primaries {
		err := p.eachPage(ctx, keyPrefix+globEscaper.Replace(limiter)+":{*", func(keys []string) error {
			var unseen []string
			for _, key := range keys {
				if _, ok := seen[key]; !ok {
					seen[key], unseen = struct{}{}, append(unseen, key)
				}
			}
			return b.readAccounts(ctx, unseen, visit)
		})
		if err != nil {
			return err
		}
	}
	if primaries, err = b.primaries(ctx); err != nil {
		return err
	}
	after, err := settledSlots(primaries)
	if err == nil && !maps.Equal(before, after) {
		return errResharding
	}
	return err
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// settledSlots returns the slots of each primary, unless one is on its way in or out.
func settledSlots(primaries []primary) (map[string]string, error) {
	slots := map[string]string{}
	for _, p := range primaries {
		if strings.Contains(p.slots, "[") {
			return nil, errResharding
		}
		slots[p.addr] = p.slots
	}
	return slots, nil
}

// readAccounts reads each hash in one command, so that a period which closes
// meanwhile is seen exactly once.
func (b *backend) readAccounts(ctx context.Context, keys []string, visit visitor) error {
	replies := evalEach(ctx, b.client, readScript, len(keys), func(i int) ([]string, []any) { return keys[i : i+1], nil })
	for i, reply := range replies {
		account, err := accountOf(keys[i])
		if err != nil {
			return err
		}
		fields, err := reply.StringSlice()
		if err != nil {
			return fmt.Errorf("account %q: %w", account, err)
		}
		if err := visit(account, fields); err != nil {
			return err
		}
	}
	return nil
}
