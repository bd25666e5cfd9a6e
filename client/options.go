package client

import (
	"fmt"
	"time"
)

const (
	defaultMaxAttempts = 5
	defaultMaxWait     = time.Minute
)

// An Option configures [NewTransport]. The function that makes an option
// panics, naming the cause, if its arguments make no sense.
type Option func(*transport)

// WithMaxAttempts sets how many times a request may be sent, the first
// included, so 1 turns retries off. The default is 5.
func WithMaxAttempts(n int) Option {
	if n < 1 {
		panic(fmt.Sprintf("client: WithMaxAttempts(%d): a request needs at least 1 attempt", n))
	}
	return func(t *transport) { t.maxAttempts = n }
}

// WithMaxWait sets the longest that a request may wait before each attempt,
// jitter and pacing included. A request that would have to wait longer returns
// at once. The default is one minute. To bound the whole call, use its context.
func WithMaxWait(d time.Duration) Option {
	if d <= 0 {
		panic(fmt.Sprintf("client: WithMaxWait(%v): the wait must be positive; WithMaxAttempts(1) turns retries off", d))
	}
	return func(t *transport) { t.maxWait = d }
}

// WithPacing spaces requests evenly, just under the rate that the server's
// headers give, and pauses them while a Retry-After runs. Each key on each
// host has its own queue. Limits over more than a minute, such as daily and
// monthly quotas, set no pace: how to spend those is the program's business.
// Nor do limits on meters or concurrency, or those in a response from a cache.
//
// A request whose turn would come too late fails with [ErrQueueTooLong].
func WithPacing() Option {
	return func(t *transport) { t.paced = newPacedSenders() }
}

// WithKeys sends the keys in turn, skipping any that the server has told to
// wait. A request refused with a 429 is retried with the next key that is free.
//
// Keys go only to origin, such as "https://api.example.com": the same scheme,
// host and port. They are sent in the named header, after "Bearer " if that is
// Authorization. A request that already has the header keeps its own value.
// Give the option once for each origin.
func WithKeys(origin, header string, keys ...string) Option {
	set, err := newKeySet(origin, header, keys)
	if err != nil {
		panic("client: WithKeys: " + err.Error())
	}
	return func(t *transport) {
		if _, taken := t.keys[set.origin]; taken {
			panic("client: WithKeys: given twice for one origin; list all of its keys in one call")
		}
		t.keys[set.origin] = set
	}
}

// WithWarning calls f for every response, retried ones too, that has
// X-RateLimit-Warning or shows less than 20% of a limit left. It runs on the
// request's goroutine, so it must be quick and safe for concurrent use.
func WithWarning(f func(Warning)) Option {
	if f == nil {
		panic("client: WithWarning: the function is nil")
	}
	return func(t *transport) { t.warn = f }
}
