package header

import (
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/planlimit/planlimit/internal/tally"
)

// A request that is not copied has nothing in its context, so the traces of its limiters
// are in its response's header. They have no value, and so are never sent.
const counted = "Planlimit-Counted"

// markCounted leaves a trace in a response without limit headers, if its request is
// in a statement.
func markCounted(h http.Header, t *tally.Tally) {
	for i := range t.Charges {
		if t.Charges[i].Keep > 0 {
			h[counted] = nil
		}
	}
}

// Counted reports whether a limiter has counted the request with these response headers.
func Counted(h http.Header) bool {
	for name := range h {
		if name == counted || isLimit(name) {
			return true
		}
	}
	return false
}

// Mounts keeps a limiter that is mounted twice over from charging a request twice. One
// that is mounted once leaves no trace.
type Mounts struct {
	handlers atomic.Int32 // up to two
	routes   atomic.Bool
	named    sync.Once
	name     string // of its trace
}

var limiters atomic.Int64

// AddHandler notes that the limiter's Handler is mounted somewhere. Some adapters do that
// for each request.
func (m *Mounts) AddHandler() {
	m.named.Do(func() { m.name = counted + "-" + strconv.FormatInt(limiters.Add(1), 10) })
	if m.handlers.Load() < 2 {
		m.handlers.Add(1)
	}
}

// AddRoute notes that it has a route.
func (m *Mounts) AddRoute() { m.routes.Store(true) }

// MayNest reports whether a Handler could be beneath another, or beneath a route.
func (m *Mounts) MayNest() bool {
	n := m.handlers.Load()
	return n > 1 || n == 1 && m.routes.Load()
}

// Enter reports whether the limiter has yet to decide for the account and the response
// with that header. If so, it has until [Mounts.Leave].
func (m *Mounts) Enter(h http.Header, account string) bool {
	if trace := h[m.name]; cap(trace) > 0 && trace[:1][0] == account {
		return false
	}
	h[m.name] = []string{account}[:0] // past the end, where no one else looks
	return true
}

// Leave removes the trace.
func (m *Mounts) Leave(h http.Header) { delete(h, m.name) }
