package planlimit

import (
	"sync/atomic"
	"time"

	"github.com/planlimit/planlimit/internal/memory"
	"github.com/planlimit/planlimit/ledger"
)

// A clock gives a request both its wall and its monotonic time for the price of
// one reading. It checks the offset between the two every millisecond.
type clock struct {
	replaced          ledger.Clock // by WithClock
	offset, checkedAt atomic.Int64
}

// read returns nanoseconds.
func (c *clock) read() (wall, monotonic int64) {
	monotonic = memory.Monotonic()
	if c.replaced != nil {
		return c.replaced.Now().UnixNano(), monotonic
	}
	if age := time.Duration(monotonic - c.checkedAt.Load()); age.Abs() > time.Millisecond {
		now := time.Now()
		c.offset.Store(now.UnixNano() - memory.MonotonicAt(now))
		c.checkedAt.Store(monotonic)
	}
	return monotonic + c.offset.Load(), monotonic
}

// unix returns the wall time in seconds.
func (c *clock) unix() int64 {
	wall, _ := c.read()
	return wall / int64(time.Second)
}

// A clockFunc is used through a pointer, which makes it comparable.
type clockFunc func() time.Time

func (f *clockFunc) Now() time.Time { return (*f)() }

func ceilSeconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }
