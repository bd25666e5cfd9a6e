package planlimit

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/go-chi/httprate"
)

// WithGuard slows down key guessing. Once an address has presented about n
// invalid keys within window, its requests get a 429 and never reach the lookup.
// The count is httprate's estimate, kept in this process on the real clock.
//
// Behind a proxy, address must be [ClientIP]: with [PeerAddress] one guesser
// would shut out every caller. WithGuard panics on a nil address or an amount
// that is not positive.
func WithGuard(n int, window time.Duration, address Address) KeyOption {
	if n <= 0 || window <= 0 || address == nil {
		panic(fmt.Errorf("planlimit: WithGuard(%d, %v, ...) needs a positive count, a positive window and an Address", n, window))
	}
	return func(k *apiKey) {
		counter := httprate.WithLimitCounter(httprate.NewLocalLimitCounter(window))
		k.guard = &guard{address: address, most: n, window: window, failures: httprate.NewRateLimiter(n, window, counter)}
	}
}

type guard struct {
	address  Address
	most     int
	window   time.Duration
	failures *httprate.RateLimiter

	// counting keeps windows in order, since httprate's counter forgets
	// everything when it is given an earlier one.
	counting sync.Mutex
}

// A guardError refuses an address that has presented too many invalid keys.
type guardError struct{ wait time.Duration }

func (guardError) Error() string { return "planlimit: too many invalid API keys from this address" }

// try calls lookup unless the request's address is shut out.
func (g *guard) try(r *http.Request, lookup func() (Caller, error)) (Caller, error) {
	network, err := g.address.network(r)
	if err != nil {
		return Caller{}, err
	}
	_, rate, err := g.failures.Status(network)
	if err != nil {
		return Caller{}, err
	}
	if rate >= float64(g.most) {
		// This window's failures fade evenly through the next one.
		fade := time.Duration(float64(g.window) * (1 - float64(g.most)/rate))
		return Caller{}, guardError{time.Until(g.windowStart().Add(g.window+fade)) + time.Millisecond}
	}
	caller, err := lookup()
	if errors.Is(err, ErrInvalidKey) {
		g.counting.Lock()
		defer g.counting.Unlock()
		err = errors.Join(err, g.failures.Counter().Increment(network, g.windowStart()))
	}
	return caller, err
}

func (g *guard) windowStart() time.Time { return time.Now().UTC().Truncate(g.window) }
