package redisstore

import (
	"context"
	"errors"
	"iter"
	"maps"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

var errResharding = errors.New("the cluster's slots are moving, so a listing could miss accounts: run it again afterwards")

// Periods implements planlimit.Store. SCAN may repeat a key, so a listing of all
// accounts remembers their names until it ends. On Cluster it fails if slots
// move meanwhile.
func (s *Store) Periods(ctx context.Context, q ledger.Query) iter.Seq2[ledger.Period, error] {
	return remote.Periods(q, named, func(page func([]ledger.Period) bool) error {
		if q.Account == "" {
			return s.backend.scanPeriods(ctx, q.Limiter, page)
		}
		periods, err := readAccounts(ctx, s.backend.client, []string{accountKey(q.Limiter, q.Account)})
		page(periods)
		return err
	})
}

func (b *backend) scanPeriods(ctx context.Context, limiter string, page func([]ledger.Period) bool) error {
	nodes, err := b.primaries(ctx)
	if err != nil {
		return err
	}
	before, err := b.slots(ctx, nodes)
	if err != nil {
		return err
	}
	pattern := keyPrefix + globEscaper.Replace(limiter) + ":{*"
	seen := map[string]struct{}{}
	for _, node := range nodes {
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			var keys, unseen []string
			if keys, cursor, err = node.Scan(ctx, cursor, pattern, 200).Result(); err != nil {
				return err
			}
			for _, key := range keys {
				if _, ok := seen[key]; !ok {
					seen[key], unseen = struct{}{}, append(unseen, key)
				}
			}
			periods, err := readAccounts(ctx, node, unseen)
			if err != nil || !page(periods) {
				return err
			}
		}
	}
	if nodes, err = b.primaries(ctx); err != nil {
		return err
	}
	after, err := b.slots(ctx, nodes)
	if err == nil && !maps.Equal(before, after) {
		return errResharding
	}
	return err
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// slots returns the slots that each of a cluster's nodes says it owns.
func (b *backend) slots(ctx context.Context, nodes map[string]redis.Cmdable) (map[string]string, error) {
	owned := map[string]string{}
	if b.cluster == nil {
		return owned, nil
	}
	for addr, node := range nodes {
		table, err := node.ClusterNodes(ctx).Result()
		if redis.HasErrorPrefix(err, "This instance has cluster support disabled") {
			continue // go-redis also uses a cluster client for Sentinel, to read from replicas
		}
		if err != nil {
			return nil, err
		}
		for line := range strings.Lines(table) {
			const flags, firstSlot = 2, 8
			if fields := strings.Fields(line); len(fields) >= firstSlot && strings.Contains(fields[flags], "myself") {
				owned[addr] = strings.Join(fields[firstSlot:], " ")
			}
		}
		if strings.Contains(owned[addr], "[") { // a slot on its way in or out
			return nil, errResharding
		}
	}
	return owned, nil
}

// readAccounts reads each hash in one command, so that a period which closes
// meanwhile is seen exactly once.
func readAccounts(ctx context.Context, client redis.Cmdable, keys []string) ([]ledger.Period, error) {
	pipe := client.Pipeline()
	hashes := make([]*redis.MapStringStringCmd, len(keys))
	for i, key := range keys {
		hashes[i] = pipe.HGetAll(ctx, key)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, err
	}
	var all []ledger.Period
	for i, key := range keys {
		account, err := accountOf(key)
		if err != nil {
			return nil, err
		}
		periods, err := periodsIn(account, hashes[i].Val())
		if err != nil {
			return nil, err
		}
		all = append(all, periods...)
	}
	return all, nil
}
