// Package redisstore keeps usage in Redis 7.0 or later, or Valkey, so that any
// number of replicas share one exact count.
//
// Decisions that are waiting travel together, and each is one atomic round trip.
// Client and server may be left at their defaults: a command that go-redis
// repeats counts once, a request is answered by its deadline whatever the socket
// does, and no key has a TTL for a volatile policy to evict. Counts are as
// durable as the server is; docs/stores.md gives the settings.
package redisstore

import (
	"context"
	_ "embed" // for the script
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

//go:embed script.lua
var source string

// With a shebang, a server that is full or read-only refuses a script before it
// starts. Pruning has to work on a full one.
var (
	countScript = redis.NewScript("#!lua\n" + source)
	pruneScript = redis.NewScript("#!lua flags=allow-oom\n" + source)
)

// A Store is a planlimit.Store in Redis.
type Store struct {
	writer  *remote.Store
	backend *backend
}

// An Option configures [New].
type Option func(*backend)

// AllowEviction accepts a server with maxmemory and an allkeys policy. Such a
// server may forget an account's quota, so by default charges to quotas fail.
func AllowEviction() Option {
	return func(b *backend) { b.allowEviction = true }
}

// WithLogger sets where failures of background work go, by default to
// [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return func(b *backend) { b.logger = logger }
}

type backend struct {
	client        redis.UniversalClient
	cluster       cluster // nil for a single primary
	ownSlot       string  // of this store's receipts on Cluster
	allowEviction bool
	logger        *slog.Logger

	receipts      remote.Receipts
	policyChecked sync.Map     // by node: the time.Time at which its policy was last safe
	jobs          atomic.Int64 // since the last pruning
}

type cluster interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
}

// New returns a store on a client for a single server, Sentinel or Cluster. The
// server need not be up yet.
func New(client redis.UniversalClient, opts ...Option) (*Store, error) {
	switch client.(type) {
	case nil:
		return nil, errors.New("redisstore: the client is nil")
	case *redis.Ring:
		return nil, errors.New("redisstore: a Ring moves accounts when a shard is down, and so forgets their usage: use Cluster")
	}
	b := &backend{client: client, ownSlot: remote.NewSlot()}
	b.cluster, _ = client.(cluster)
	for _, opt := range opts {
		opt(b)
	}
	// With two workers, this process prepares one batch while the server runs another.
	return &Store{remote.New(b, remote.Config{Workers: 2, SlowAfter: 25 * time.Millisecond, Logger: b.logger}), b}, nil
}

// Charge implements planlimit.Store.
func (s *Store) Charge(ctx context.Context, r *ledger.Request) (bool, error) {
	admitted, err := s.writer.Charge(ctx, r)
	return admitted, named(err)
}

// Adjust implements planlimit.Store. Once ctx is done it goes on trying in the
// background, and returns [ledger.ErrPending].
func (s *Store) Adjust(ctx context.Context, r *ledger.Request) error {
	return named(s.writer.Adjust(ctx, r))
}

// Close finishes refunds and other work under way, for up to five seconds, and
// reports what it could not confirm. It leaves the client open.
func (s *Store) Close() error { return named(s.writer.Close()) }

func named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("redisstore: %w", err)
}

// primaries returns a client for each server that holds accounts.
func (b *backend) primaries(ctx context.Context) (map[string]redis.Cmdable, error) {
	if b.cluster == nil {
		return map[string]redis.Cmdable{"": b.client}, nil
	}
	var mu sync.Mutex
	nodes := map[string]redis.Cmdable{}
	err := b.cluster.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		nodes[node.Options().Addr] = node
		return nil
	})
	return nodes, err
}
