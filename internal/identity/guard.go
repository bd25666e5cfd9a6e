package identity

import (
	"sync"
	"time"

	"github.com/go-chi/httprate"
)

// A Guard counts the invalid keys that each address presents. It keeps httprate's estimate,
// in process and on the real clock.
type Guard struct {
	most     int
	window   time.Duration
	failures *httprate.RateLimiter

	// counting keeps windows in order, since httprate's counter forgets
	// everything when it is given an earlier one.
	counting sync.Mutex
}

// NewGuard returns a guard that shuts an address out after most failures within window.
func NewGuard(most int, window time.Duration) *Guard {
	counter := httprate.WithLimitCounter(httprate.NewLocalLimitCounter(window))
	return &Guard{most: most, window: window, failures: httprate.NewRateLimiter(most, window, counter)}
}

// Wait returns for how long the address is shut out, or zero.
func (g *Guard) Wait(address string) (time.Duration, error) {
	_, rate, err := g.failures.Status(address)
	if err != nil || rate < float64(g.most) {
		return 0, err
	}
	// This window's failures fade evenly through the next one.
	fade := time.Duration(float64(g.window) * (1 - float64(g.most)/rate))
	return max(0, time.Until(g.windowStart().Add(g.window+fade))) + time.Millisecond, nil
}

// Fail counts a failure.
func (g *Guard) Fail(address string) error {
	g.counting.Lock()
	defer g.counting.Unlock()
	return g.failures.Counter().Increment(address, g.windowStart())
}

func (g *Guard) windowStart() time.Time { return time.Now().UTC().Truncate(g.window) }
