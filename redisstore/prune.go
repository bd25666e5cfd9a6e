package redisstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// cursorsKey holds where pruning has got to on each node, so that replicas
	// share the work and a deploy does not start it afresh.
	cursorsKey = keyPrefix + "cursors"

	prunePage = 50 // keys
)

// Prune implements [remote.Backend]. It scans a few pages a second, and more the
// busier the store is, so that it keeps up with a stream of new accounts.
func (b *backend) Prune(ctx context.Context) (time.Duration, error) {
	nodes, err := b.primaries(ctx)
	if err != nil {
		return 0, err
	}
	const jobsPerKey = 200 // which makes pruning about a hundredth of the server's work
	pages := 4 + int(b.jobs.Swap(0))/(jobsPerKey*prunePage*max(1, len(nodes)))
	rest := 10 * time.Second
	for addr, node := range nodes {
		finished, nodeErr := b.pruneNode(ctx, addr, node, pages)
		if err = errors.Join(err, nodeErr); !finished {
			rest = time.Second
		}
	}
	return rest, err
}

// pruneNode scans the given number of pages, not counting those that are largely
// garbage, and reports whether it has reached the end of the node's keys.
func (b *backend) pruneNode(ctx context.Context, addr string, node redis.Cmdable, pages int) (finished bool, err error) {
	cursor, err := b.client.HGet(ctx, cursorsKey, addr).Uint64()
	if err != nil && !errors.Is(err, redis.Nil) {
		return false, err
	}
	for deadline := time.Now().Add(time.Second); pages > 0 && !finished && time.Now().Before(deadline); {
		var keys []string
		if keys, cursor, err = node.Scan(ctx, cursor, keyPrefix+"*{*", prunePage).Result(); err != nil {
			return false, err
		}
		emptied, err := b.pruneAccounts(ctx, keys)
		if err != nil {
			return false, err
		}
		if finished = cursor == 0; emptied <= len(keys)/10 {
			pages--
		}
	}
	if finished {
		return true, b.client.HDel(ctx, cursorsKey, addr).Err()
	}
	return false, saveCursor.Run(ctx, b.client, []string{cursorsKey}, addr, cursor).Err()
}

// saveCursor is HSET for a server that is full, where pruning matters most.
var saveCursor = redis.NewScript("#!lua flags=allow-oom\nreturn redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])")

// pruneAccounts returns how many of the accounts had nothing left to keep.
func (b *backend) pruneAccounts(ctx context.Context, keys []string) (emptied int, err error) {
	cursors := slices.Repeat([]string{"0"}, len(keys))
	for len(keys) > 0 {
		replies := evalEach(ctx, b.client, pruneScript, len(keys), func(i int) ([]string, []any) {
			return keys[i : i+1], []any{"prune", cursors[i]}
		})
		var unfinished, next []string
		for i, reply := range replies {
			switch cursor, err := reply.Text(); {
			case err != nil:
				return emptied, err
			case cursor == "emptied":
				emptied++
			case cursor != "0":
				unfinished, next = append(unfinished, keys[i]), append(next, cursor)
			}
		}
		keys, cursors = unfinished, next
	}
	return emptied, nil
}
