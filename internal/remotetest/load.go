package remotetest

import (
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A Load is clients that each make one request after another.
type Load struct {
	t       *testing.T
	clients sync.WaitGroup
	stopped atomic.Bool

	mu       sync.Mutex
	statuses Statuses
}

// noAnswer is the status of a request whose server has gone. It ends its client.
const noAnswer = 0

// StartLoad starts n clients, which call request with their number and get a status.
func StartLoad(t *testing.T, n int, request func(client int) int) *Load {
	l := &Load{t: t, statuses: Statuses{}}
	for client := range n {
		l.clients.Go(func() {
			for status := http.StatusOK; status != noAnswer && !l.stopped.Load(); {
				status = request(client)
				l.mu.Lock()
				l.statuses[status]++
				l.mu.Unlock()
				if status != http.StatusOK {
					time.Sleep(5 * time.Millisecond) // leaves the processor to whatever is recovering
				}
			}
		})
	}
	t.Cleanup(func() { l.Stop() })
	return l
}

func (l *Load) sofar() Statuses {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.statuses)
}

// Await waits for n more responses with the status.
func (l *Load) Await(status, n int) {
	l.t.Helper()
	want := l.sofar()[status] + n
	Await(l.t, "responses of "+http.StatusText(status), func() bool { return l.sofar()[status] >= want })
}

// Stop waits for the requests in flight, and returns what the clients saw.
func (l *Load) Stop() Statuses {
	l.stopped.Store(true)
	l.clients.Wait()
	return l.sofar()
}

// Only returns what s would be if every response had the status.
func (s Statuses) Only(status int) Statuses { return Statuses{status: s[status]} }
