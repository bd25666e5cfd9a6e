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
	cluster       cluster // nil unless the client shows a cluster's primaries
	plain         bool    // the client follows no redirect
	allowEviction bool
	logger        *slog.Logger

	receipts  remote.Receipts
	apartSlot string       // of receipts in accounts; one will do, as an account has one job at a time
	nodes     sync.Map     // of *node, by address
	jobs      atomic.Int64 // since the last pruning
}

type cluster interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	ReloadState(ctx context.Context)
}

// A ring is a [redis.Ring], or something that embeds one.
type ring interface{ SetAddrs(map[string]string) }

// New returns a store on a client for a single server, Sentinel or Cluster. The
// server need not be up yet.
func New(client redis.UniversalClient, opts ...Option) (*Store, error) {
	switch client.(type) {
	case nil:
		return nil, errors.New("redisstore: the client is nil")
	case ring:
		return nil, errors.New("redisstore: a Ring moves accounts when a shard is down, and so forgets their usage: use Cluster")
	}
	b := &backend{client: client, apartSlot: remote.NewSlot()}
	_, b.plain = client.(*redis.Client)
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

// Erase implements planlimit.Store.
func (s *Store) Erase(ctx context.Context, limiter, account string) error {
	if err := s.writer.Flush(ctx, limiter, account); err != nil {
		return named(err)
	}
	// One run marks the account, and the next deletes it if it still has that mark.
	keys := []string{accountKey(limiter, account)}
	for mark := ""; ; {
		var err error
		if mark, err = eraseScript.Run(ctx, s.backend.client, keys, eraseField, mark).Text(); err != nil || mark == "" {
			return s.backend.describe(err)
		}
	}
}

// Close finishes refunds and other work under way, for up to five seconds, and
// lists what it could not in a [ledger.LostError]. It leaves the client open.
func (s *Store) Close() error { return named(s.writer.Close()) }

// describe is named for an error that has come straight from the client.
func (b *backend) describe(err error) error {
	if redis.IsReadOnlyError(err) {
		err = fmt.Errorf("the server is a replica, which may be behind: connect to its primary: %w", err)
	}
	return named(b.explain(err))
}

func named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("redisstore: %w", err)
}
