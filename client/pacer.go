package client

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// ErrQueueTooLong is returned, with [WithPacing], for a request whose turn would
// come after its context's deadline or the maximum wait. It was not sent.
var ErrQueueTooLong = errors.New("client: the request's turn would come after its deadline or the maximum wait")

const (
	// headroom stretches the gap between requests, so that they still fit the
	// window when the network delays some more than others.
	headroom = 1.03

	// firstAnswerWait is how long requests wait for the first one to bring back
	// the rate. It is short because that request may be a slow one.
	firstAnswerWait = time.Second

	// resetSlack is how much later than one window from now a reset can seem:
	// it is rounded up, Date is rounded down, and their clocks may differ.
	resetSlack = 2 * time.Second

	// longestWindow divides rates from quotas.
	longestWindow = time.Minute + resetSlack
)

// A pace is a number of calls in a window. The zero pace is no limit at all.
type pace struct {
	calls  int64
	window time.Duration
}

func (p pace) limit() rate.Limit {
	if p.calls == 0 {
		return rate.Inf
	}
	return rate.Limit(float64(p.calls) / (p.window.Seconds() * headroom))
}

// A pacer spaces out a sender's requests. A nil pacer lets them all through.
type pacer struct {
	answered chan struct{} // closed by the first answer

	mu       sync.Mutex
	firstAt  time.Time // when the first request was let through
	pace     pace
	lastSeen time.Time     // when a response last showed pace
	queue    *rate.Limiter // nil until there is a pace
}

func newPacer() *pacer { return &pacer{answered: make(chan struct{})} }

// await returns when it is a request's turn, or at once if that is after latest.
func (p *pacer) await(ctx context.Context, latest time.Time) error {
	if p == nil {
		return nil
	}
	if err := sleepUntilOr(ctx, p.learningEnds(latest), p.answered); err != nil {
		return err
	}

	turn, err := p.reserve(latest)
	if turn == nil {
		return err
	}
	if err = sleepUntil(ctx, time.Now().Add(turn.Delay())); err != nil {
		turn.Cancel()
	}
	return err
}

// reserve takes the next turn, or none while there is no pace. The lock ensures
// that a turn which is too late is given back before anyone queues behind it.
func (p *pacer) reserve(latest time.Time) (*rate.Reservation, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queue == nil {
		return nil, nil
	}
	now := time.Now()
	turn := p.queue.ReserveN(now, 1)
	if turn.DelayFrom(now) > max(latest.Sub(now), 0) {
		turn.CancelAt(now)
		return nil, ErrQueueTooLong
	}
	return turn, nil
}

// learningEnds returns how long a request may wait for the first answer: not at
// all if it is the first, and never for more than half of the time it has.
func (p *pacer) learningEnds(latest time.Time) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if p.firstAt.IsZero() {
		p.firstAt = now
		return now
	}
	return now.Add(min(p.firstAt.Add(firstAnswerWait).Sub(now), latest.Sub(now)/2))
}

// learn takes the pace from a response's limits. A slower one applies at once.
// A faster one applies when the slower has not been seen for two windows, since
// a response shows only the limits of its own route, or only the tightest.
func (p *pacer) learn(limits []Limit) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.answered:
	default:
		close(p.answered)
	}

	var slowest pace
	for _, l := range limits {
		if next := p.paceOf(l); next.limit() < slowest.limit() {
			slowest = next
		}
	}
	now := time.Now()
	if slowest.calls == 0 || slowest.limit() > p.pace.limit() && now.Sub(p.lastSeen) < 2*p.pace.window {
		return
	}
	switch {
	case p.queue == nil:
		p.queue = rate.NewLimiter(slowest.limit(), 1)
		p.queue.AllowN(now, 1) // The request just answered had this turn.
	case slowest != p.pace:
		p.queue.SetLimitAt(now, slowest.limit())
	}
	p.pace, p.lastSeen = slowest, now
}

// paceOf returns the pace that l sets, if any.
func (p *pacer) paceOf(l Limit) pace {
	if l.Max <= 0 || l.Name == nameDay || l.Name == nameMonth {
		return pace{}
	}
	window := l.Window
	if window == 0 {
		// The X- headers name no window, but it is at least the time to the
		// reset. That shrinks as a window fills, so the longest seen stands.
		window = time.Second
		if l.Reset > time.Second+resetSlack {
			window = l.Reset
		}
		if l.Max == p.pace.calls {
			window = max(window, p.pace.window)
		}
	}
	if window > longestWindow {
		return pace{}
	}
	return pace{l.Max, window}
}
