package redisstore

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

const clusterSlots = 16384

var (
	errResharding = errors.New("the cluster's slots are moving, so a listing could miss accounts: run it again afterwards")
	errRestarting = errors.New("the server keeps restarting or failing over, so a listing could miss accounts: run it again afterwards")
	errOneNode    = errors.New("the server is one of a cluster's primaries, and this client cannot reach them all: pass the *redis.ClusterClient itself")
)

// A primary is a server that holds accounts.
type primary struct {
	client redis.Cmdable
	addr   string // empty if the store's own client is the way to it
	slots  string // as CLUSTER NODES lists them; empty without Cluster
}

// primaries returns the servers that hold accounts. Unless it fails, they hold
// them all; if it does, they are those that could be reached.
func (b *backend) primaries(ctx context.Context) ([]primary, error) {
	if b.cluster != nil {
		return b.clusterPrimaries(ctx)
	}
	only := []primary{{client: b.client}}
	// Keys of different slots are refused by every kind of cluster, and by nothing else.
	err := readScript.Run(ctx, b.client, []string{keyPrefix + "{a}", keyPrefix + "{b}"}).Err()
	if !redis.HasErrorPrefix(err, "CROSSSLOT") {
		return only, err
	}
	ranges, err := b.client.ClusterSlots(ctx).Result()
	if isUnsupported(err) {
		return only, nil // an endpoint that hides its shards scans them all
	}
	for _, r := range ranges {
		if len(r.Nodes) == 0 || r.Nodes[0].Addr != ranges[0].Nodes[0].Addr {
			return nil, errOneNode
		}
	}
	return only, err
}

// clusterPrimaries asks each node what it owns, until every slot is accounted
// for. The client also lists dead primaries that have been replaced, and those
// are not waited for.
func (b *backend) clusterPrimaries(ctx context.Context) ([]primary, error) {
	type claim struct {
		primary
		err error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	claims, done := make(chan claim), make(chan error, 1)
	go func() {
		done <- b.cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error {
			table, err := node.ClusterNodes(ctx).Result()
			select {
			case claims <- claim{primary{node, node.Options().Addr, ownSlots(table)}, err}:
			case <-ctx.Done():
			}
			return nil
		})
	}()

	var found []primary
	var failure error
	for owned := 0; owned != clusterSlots; {
		select {
		case c := <-claims:
			switch {
			case redis.HasErrorPrefix(c.err, "This instance has cluster support disabled"):
				found = append(found, c.primary) // go-redis also has a cluster client for Sentinel
			case c.err != nil:
				failure = fmt.Errorf("%s: %w", c.addr, c.err)
			case c.slots != "":
				found, owned = append(found, c.primary), owned+countSlots(c.slots)
			}
		case err := <-done:
			if err = errors.Join(err, failure, ctx.Err()); err == nil && (owned > 0 || len(found) == 0) {
				err = fmt.Errorf("its primaries own %d of %d slots: %w", owned, clusterSlots, errResharding)
			}
			return found, err
		}
	}
	return found, nil
}

// ownSlots returns the slots of the node that gave a table of CLUSTER NODES.
func ownSlots(table string) string {
	const flags, firstSlot = 2, 8
	for line := range strings.Lines(table) {
		if fields := strings.Fields(line); len(fields) >= firstSlot && strings.Contains(fields[flags], "myself") {
			return strings.Join(fields[firstSlot:], " ")
		}
	}
	return ""
}

// countSlots counts a list such as "0-99 105", without the slots that are moving.
func countSlots(slots string) (n int) {
	for entry := range strings.FieldsSeq(slots) {
		from, to, isRange := strings.Cut(entry, "-")
		if !isRange {
			to = from
		}
		first, err := strconv.Atoi(from)
		if last, _ := strconv.Atoi(to); err == nil {
			n += last - first + 1
		}
	}
	return n
}

// eachPage visits every key of p that matches a pattern, some perhaps again.
//
// Each process orders its keys differently, so a cursor skips some after a restart or
// a failover, which go-redis hides by reconnecting. The scan then starts afresh.
func (p primary) eachPage(ctx context.Context, pattern string, visit func(keys []string) error) error {
	for range 3 {
		before, err := p.runID(ctx)
		scan := scanner{client: p.client, pattern: pattern, page: 500, most: 10_000}
		for last := false; !last && err == nil; {
			var keys []string
			if keys, last, err = scan.next(ctx); err == nil {
				err = visit(keys)
			}
		}
		if err != nil {
			return err
		}
		if after, err := p.runID(ctx); err != nil || after == before {
			return err
		}
	}
	return errRestarting
}

var runIDLine = regexp.MustCompile(`\nrun_id:\w+`)

// runID identifies p's process. It is empty if the server will not say.
func (p primary) runID(ctx context.Context) (string, error) {
	info, err := p.client.Info(ctx, "server").Result()
	if redis.IsPermissionError(err) || isUnsupported(err) {
		return "", nil
	}
	return runIDLine.FindString(info), err
}

// A scanner pages through the keys of one server that match a pattern.
//
// SCAN's count is of the keys that it looks at, not of those that match. So the
// count grows among other applications' keys, and a page is still worth a trip.
type scanner struct {
	client  redis.Cmdable
	pattern string
	page    int64 // how many keys a page should have
	most    int64 // to look at for a page; 10,000 keep the server from others for 5 to 7 ms
	cursor  uint64
	count   int64
}

// next returns a page, and whether it is the last.
func (s *scanner) next(ctx context.Context) (keys []string, last bool, err error) {
	s.count = max(s.count, s.page)
	if keys, s.cursor, err = s.client.Scan(ctx, s.cursor, s.pattern, s.count).Result(); err != nil {
		return nil, false, err
	}
	s.count = min(s.count*s.page/max(int64(len(keys)), 1), s.most)
	return keys, s.cursor == 0, nil
}
