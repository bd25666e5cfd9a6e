package calendar

import (
	"sync/atomic"
	"time"

	"github.com/planlimit/planlimit/internal/memory"
	"github.com/planlimit/planlimit/ledger"
)

// A Clock gives a request both its wall and its monotonic time for the price of
// one reading. It checks the offset between the two every millisecond.
type Clock struct {
	Replaced          ledger.Clock // unless nil, gives the wall time
	offset, checkedAt atomic.Int64
}

// Read returns nanoseconds.
func (c *Clock) Read() (wall, monotonic int64) {
	monotonic = memory.Monotonic()
	if c.Replaced != nil {
		return c.Replaced.Now().UnixNano(), monotonic
	}
	if age := time.Duration(monotonic - c.checkedAt.Load()); age.Abs() > time.Millisecond {
		now := time.Now()
		c.offset.Store(now.UnixNano() - memory.MonotonicAt(now))
		c.checkedAt.Store(monotonic)
	}
	return monotonic + c.offset.Load(), monotonic
}

// Unix returns the wall time in seconds.
func (c *Clock) Unix() int64 {
	wall, _ := c.Read()
	return wall / int64(time.Second)
}

// A Func is a [ledger.Clock]. It is used through a pointer, which makes it comparable.
type Func func() time.Time

// Now calls f.
func (f *Func) Now() time.Time { return (*f)() }

// CeilSeconds returns d in seconds, rounded up.
func CeilSeconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }
