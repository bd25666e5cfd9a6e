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
		return s.backend.eachAccount(ctx, q.Limiter, q.Account, func(account string, fields []string) (bool, error) {
			periods, err := periodsIn(account, fields)
			return err == nil && page(periods), err
		})
	})
}

// A visitor takes an account's fields, each followed by its value, and reports
// whether to go on.
type visitor func(account string, fields []string) (more bool, err error)

// eachAccount visits one account of a limiter, or if that is empty all of them.
func (b *backend) eachAccount(ctx context.Context, limiter, account string, visit visitor) error {
	if account != "" {
		_, err := b.readAccounts(ctx, []string{accountKey(limiter, account)}, visit)
		return err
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
		scan := scanner{client: p.client, pattern: keyPrefix + globEscaper.Replace(limiter) + ":{*", page: 500, most: 10_000}
		for last := false; !last; {
			var keys, unseen []string
			if keys, last, err = scan.next(ctx); err != nil {
				return err
			}
			for _, key := range keys {
				if _, ok := seen[key]; !ok {
					seen[key], unseen = struct{}{}, append(unseen, key)
				}
			}
			if more, err := b.readAccounts(ctx, unseen, visit); !more {
				return err
			}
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
func (b *backend) readAccounts(ctx context.Context, keys []string, visit visitor) (more bool, err error) {
	replies := evalEach(ctx, b.client, readScript, len(keys), func(i int) ([]string, []any) { return keys[i : i+1], nil })
	for i, reply := range replies {
		account, err := accountOf(keys[i])
		if err != nil {
			return false, err
		}
		fields, err := reply.StringSlice()
		if err != nil {
			return false, fmt.Errorf("account %q: %w", account, err)
		}
		if more, err := visit(account, fields); !more {
			return false, err
		}
	}
	return true, nil
}
