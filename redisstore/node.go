package redisstore

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/planlimit/planlimit/internal/remote"
)

// A grouping is how a server takes the accounts of a batch.
type grouping uint8

const (
	// apart is one command for each account, with its receipt in the account's
	// hash. It works everywhere, and costs the server about three times as much.
	apart grouping = iota

	// together is one command with every account among its keys, for a server
	// without slots.
	together

	// acrossSlots is one command that names its accounts in arguments, for a node
	// of Redis Cluster. Such a node checks each key as the script comes to it, and
	// the script skips an account that is elsewhere.
	acrossSlots
)

// checkEvery is how often the script is asked to look at its server's set-up.
const checkEvery = time.Second

// A node is what the store knows about one server.
type node struct {
	slots remote.Slots

	mu       sync.Mutex
	grouping grouping
	refused  bool      // a command for many accounts
	checked  time.Time // when its set-up was last found good
}

// node returns what is known about the primary at addr. That is empty for
// whatever a client other than a cluster's connects to.
func (b *backend) node(addr string) *node {
	n, ok := b.nodes.Load(addr)
	if !ok {
		fresh := &node{grouping: apart}
		if b.cluster == nil {
			fresh.grouping = together
		}
		n, _ = b.nodes.LoadOrStore(addr, fresh)
	}
	return n.(*node)
}

func (n *node) state() (g grouping, needsCheck bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.grouping, time.Since(n.checked) > checkEvery
}

// keepApart notes that the server has refused a command for many accounts.
func (n *node) keepApart() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.grouping, n.refused = apart, true
}

func (n *node) tryAcrossSlots() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.refused {
		n.grouping = acrossSlots
	}
}

func (n *node) passedCheck() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.checked = time.Now()
}

// slotOn returns a free slot whose receipt a cluster keeps on the given primary.
// Slots are random, so one try in three finds one among three primaries.
func (b *backend) slotOn(ctx context.Context, n *node, primary *redis.Client) (slot string, ok bool) {
	const tries = 1000
	for range tries {
		slot = n.slots.Take()
		if owner, _ := b.cluster.MasterForKey(ctx, receiptsKey(slot)); owner == primary {
			return slot, true
		}
	}
	return "", false
}

// receiptKey returns the hash with the receipt in a slot, for a command that
// takes job.
func (b *backend) receiptKey(slot string, job *remote.Job) string {
	if slot == b.apartSlot {
		return accountKey(job.Limiter, job.Account)
	}
	return receiptsKey(slot)
}
