package recordstore

import (
	"cmp"
	"sync"
	"time"
)

// tolerableWait is how much longer than at their fastest reads may usually take.
const tolerableWait = time.Millisecond

// congestion tells from the times of reads whether statements queue at the database.
// Writes would not do, as they also wait for the disk.
type congestion struct {
	mu      sync.Mutex
	usual   time.Duration // a moving average
	fastest time.Duration // which slowly rises, as the database may have moved further away
}

func (c *congestion) noteRead(took time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.usual, c.fastest = cmp.Or(c.usual, took), cmp.Or(c.fastest, took)
	c.usual += (took - c.usual) / 8
	c.fastest = min(took, c.fastest+(took-c.fastest)/4096)
}

func (c *congestion) present() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.usual > c.fastest+tolerableWait
}
