package client

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const maxJitter = 500 * time.Millisecond

// newBackOff returns the waits for refusals that name none. They are not
// randomised here, because every wait gets the same jitter afterwards.
func newBackOff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: time.Second, Multiplier: 2, MaxInterval: 32 * time.Second}
}

// jittered returns a moment shortly after due, so that requests refused together
// do not return together. It leaves at least half of the time up to latest.
func jittered(due, latest time.Time) time.Time {
	if now := time.Now(); due.Before(now) {
		due = now
	}
	spread := min(maxJitter, latest.Sub(due)/2)
	if spread <= 0 {
		return due
	}
	return due.Add(rand.N(spread))
}

func sleepUntil(ctx context.Context, t time.Time) error {
	return sleepUntilOr(ctx, t, nil)
}

// sleepUntilOr waits until t or until early is closed. It fails if ctx ends first.
func sleepUntilOr(ctx context.Context, t time.Time, early <-chan struct{}) error {
	if d := time.Until(t); d > 0 {
		select {
		case <-time.After(d):
		case <-early:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}
