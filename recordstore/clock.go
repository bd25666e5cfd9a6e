package recordstore

import (
	"sync"
	"time"
)

// A clock tells the database's time without asking for it. It is never behind the
// last reading, so time does not step back from one replica's write to the next's,
// and it errs towards the past, so nothing expires early. Until there has been a
// reading it is the host's clock.
type clock struct {
	mu       sync.Mutex
	reading  time.Time     // of the database's clock
	received time.Time     // when that reading arrived
	delay    time.Duration // the longest of late, from deciding to arriving
}

func (c *clock) now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.at(time.Now())
}

func (c *clock) at(host time.Time) time.Time {
	if c.reading.IsZero() {
		return host
	}
	return c.reading.Add(host.Sub(c.received))
}

// observe takes in a reading that was made between sent and received. It keeps an
// earlier one that came back faster, as long as the two agree.
func (c *clock) observe(reading, sent, received time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reading.IsZero() || c.at(received).Before(reading) || c.at(sent).After(reading) {
		c.reading, c.received = reading, received
	}
}

// noteDelay takes in how long after its time a batch reached the database.
func (c *clock) noteDelay(delay time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.delay = min(max(delay, c.delay*3/4), swapTimeout)
}

// tolerance returns how long after its time a decision may still be applied. That
// bounds the harm of a replica that freezes, or of a database whose clock jumps. It
// grows with the delays that are seen, so that a slow link still makes progress.
func (c *clock) tolerance() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return min(100*time.Millisecond+2*c.delay, swapTimeout)
}
