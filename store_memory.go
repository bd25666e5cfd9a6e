package planlimit

import (
	"context"
	"fmt"
	"iter"

	"github.com/planlimit/planlimit/internal/memory"
	"github.com/planlimit/planlimit/ledger"
)

// A MemoryStore keeps usage in this process and forgets it on restart, so it
// suits rate limits, tests and development. To bill on the counts, use package
// sqlstore or redisstore.
//
// It needs no Close: requests give back expired state as they pass, a little
// each. Nothing live is ever evicted.
type MemoryStore struct {
	engine *memory.Store
}

// A MemoryOption configures [NewMemoryStore].
type MemoryOption func(*memoryConfig)

type memoryConfig struct {
	maxAccounts int
}

// WithMaxAccounts caps the accounts that the store holds, by default at 5
// million (about 1 GB without history). At the cap known accounts go on, and a
// new one gets a 503. New anonymous callers get it from three quarters of the cap,
// so that they cannot keep paying ones out. It panics unless n is positive.
func WithMaxAccounts(n int) MemoryOption {
	if n <= 0 {
		panic(fmt.Errorf("planlimit: WithMaxAccounts(%d): the cap must be positive", n))
	}
	return func(c *memoryConfig) { c.maxAccounts = n }
}

// NewMemoryStore returns an empty store.
func NewMemoryStore(opts ...MemoryOption) *MemoryStore {
	c := memoryConfig{maxAccounts: 5_000_000}
	for _, opt := range opts {
		opt(&c)
	}
	return &MemoryStore{memory.New(c.maxAccounts)}
}

// Charge implements [Store].
func (s *MemoryStore) Charge(_ context.Context, r *ledger.Request) (bool, error) {
	return s.engine.Charge(r, memory.Monotonic())
}

// Adjust implements [Store].
func (s *MemoryStore) Adjust(_ context.Context, r *ledger.Request) error {
	s.engine.Adjust(r)
	return nil
}

// Erase implements [Store].
func (s *MemoryStore) Erase(_ context.Context, limiter, account string) error {
	s.engine.Erase(limiter, account)
	return nil
}

// Periods implements [Store].
func (s *MemoryStore) Periods(ctx context.Context, q ledger.Query) iter.Seq2[ledger.Period, error] {
	return s.engine.Periods(ctx, q)
}
