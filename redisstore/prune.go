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
// busier the store is, so that it keeps up with a stream of new accounts. A
// primary that is down holds up no other.
func (b *backend) Prune(ctx context.Context) (time.Duration, error) {
	primaries, err := b.primaries(ctx)
	const jobsPerKey = 200 // which makes pruning about a hundredth of the server's work
	pages := 4 + int(b.jobs.Swap(0))/(jobsPerKey*prunePage*max(1, len(primaries)))
	rest := 10 * time.Second
	for _, p := range primaries {
		finished, pruneErr := b.prunePrimary(ctx, p, pages)
		if err = errors.Join(err, pruneErr); !finished {
			rest = time.Second
		}
	}
	return rest, b.explain(err)
}

// prunePrimary scans the given number of pages, not counting those that are
// largely garbage, and reports whether it has reached the end of p's keys.
func (b *backend) prunePrimary(ctx context.Context, p primary, pages int) (finished bool, err error) {
	scan := scanner{client: p.client, pattern: keyPrefix + "*{*", page: prunePage, most: 5000}
	if scan.cursor, err = b.client.HGet(ctx, cursorsKey, p.addr).Uint64(); err != nil && !errors.Is(err, redis.Nil) {
		return false, err
	}
	// The first page may be among other keys, and serves to find out how many there are.
	for deadline := time.Now().Add(time.Second); pages >= 0 && !finished && time.Now().Before(deadline); {
		var keys []string
		if keys, finished, err = scan.next(ctx); err != nil {
			return false, err
		}
		emptied, err := b.pruneAccounts(ctx, keys)
		if err != nil {
			return false, err
		}
		if emptied <= len(keys)/10 {
			pages--
		}
	}
	if finished {
		return true, b.client.HDel(ctx, cursorsKey, p.addr).Err()
	}
	return false, saveCursor.Run(ctx, b.client, []string{cursorsKey}, p.addr, scan.cursor).Err()
}

// saveCursor is HSET for a server that is full, where pruning matters most.
var saveCursor = redis.NewScript("#!lua flags=allow-oom\nreturn redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])")

// pruneAccounts returns how many of the accounts had nothing left to keep.
func (b *backend) pruneAccounts(ctx context.Context, keys []string) (emptied int, err error) {
	cursors := slices.Repeat([]string{"0"}, len(keys))
	for len(keys) > 0 {
		replies := evalEach(ctx, b.client, pruneScript, len(keys), func(i int) ([]string, []any) {
			return keys[i : i+1], []any{cursors[i]}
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
