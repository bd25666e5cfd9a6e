package client

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// A lane carries the requests that a server counts together: those of one key
// on one host.
type lane struct {
	key   key
	pacer *pacer // nil without pacing

	mu        sync.Mutex
	refusedAt time.Time
	heldUntil time.Time
}

func newLane(paced bool) *lane {
	l := &lane{key: noKey}
	if paced {
		l.pacer = newPacer()
	}
	return l
}

// await returns when a request may be sent, which is no later than latest.
//
// A hold that outlasts latest is not waited for. The request goes out, so that
// its caller gets the server's own refusal, or finds that the limit was raised.
func (l *lane) await(ctx context.Context, latest time.Time) error {
	for queued := false; ; queued = true {
		if free := l.freeAt(); free.After(time.Now()) && !free.After(latest) {
			if err := sleepUntil(ctx, jittered(free, latest)); err != nil {
				return err
			}
		} else if queued {
			return nil // No refusal came in while this request was in the queue.
		}
		if err := l.pacer.await(ctx, latest); err != nil {
			return err
		}
	}
}

// freeAt returns when the lane's last hold ends, or ended.
func (l *lane) freeAt() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.heldUntil
}

// hold notes that the server refuses this lane until the given time.
func (l *lane) hold(until time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refusedAt, l.heldUntil = time.Now(), until
}

// admitted lifts the hold if a request sent after the refusal got through.
func (l *lane) admitted(sent time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if sent.After(l.refusedAt) {
		l.heldUntil = time.Time{}
	}
}

// A ring is the lanes that a request may choose from.
type ring struct {
	lanes []*lane

	mu   sync.Mutex
	turn int
}

func newRing(lanes ...*lane) *ring { return &ring{lanes: lanes} }

// next returns the next lane that is not held, or else the first to come free.
func (r *ring) next() *lane {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, best := time.Now(), r.turn
	for i := range r.lanes {
		candidate := (r.turn + i) % len(r.lanes)
		free := r.lanes[candidate].freeAt()
		if !free.After(now) {
			best = candidate
			break
		}
		if free.Before(r.lanes[best].freeAt()) {
			best = candidate
		}
	}
	r.turn = (best + 1) % len(r.lanes)
	return r.lanes[best]
}

// maxPacedLanes bounds memory in programs that meet ever more hosts or keys.
// The lane unused for longest is forgotten, and relearnt if it comes back.
const maxPacedLanes = 4096

// pacedLanes holds a lane for each host and key outside [WithKeys].
type pacedLanes struct {
	mu     sync.Mutex
	recent *simplelru.LRU[laneID, *ring]
}

type laneID struct {
	origin    origin
	keyDigest uint64
}

func newPacedLanes() *pacedLanes {
	recent, _ := simplelru.NewLRU[laneID, *ring](maxPacedLanes, nil) // Fails only for a size below 1.
	return &pacedLanes{recent: recent}
}

func (p *pacedLanes) get(o origin, keyDigest uint64) *ring {
	p.mu.Lock()
	defer p.mu.Unlock()
	id := laneID{o, keyDigest}
	r, ok := p.recent.Get(id)
	if !ok {
		r = newRing(newLane(true))
		p.recent.Add(id, r)
	}
	return r
}
