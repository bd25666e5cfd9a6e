package client

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// A sender sends the requests that a server counts together: those of one key
// on one host.
type sender struct {
	key   key
	pacer *pacer // nil without pacing

	mu          sync.Mutex
	refusedAt   time.Time
	pausedUntil time.Time
}

func newSender(paced bool) *sender {
	s := &sender{key: noKey}
	if paced {
		s.pacer = newPacer()
	}
	return s
}

// await returns when a request may be sent, which is no later than latest.
//
// A pause that outlasts latest is not waited for. The request goes out, so that
// its caller gets the server's own refusal, or finds that the limit was raised.
func (s *sender) await(ctx context.Context, latest time.Time) error {
	for queued := false; ; queued = true {
		if free := s.freeAt(); free.After(time.Now()) && !free.After(latest) {
			if err := sleepUntil(ctx, jittered(free, latest)); err != nil {
				return err
			}
		} else if queued {
			return nil // No refusal came in while this request was in the queue.
		}
		if err := s.pacer.await(ctx, latest); err != nil {
			return err
		}
	}
}

// freeAt returns when the sender's last pause ends, or ended.
func (s *sender) freeAt() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pausedUntil
}

// pause notes that the server refuses this sender until the given time.
func (s *sender) pause(until time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusedAt, s.pausedUntil = time.Now(), until
}

// admitted lifts the pause if a request sent after the refusal got through.
func (s *sender) admitted(sent time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sent.After(s.refusedAt) {
		s.pausedUntil = time.Time{}
	}
}

// A ring is the senders that a request may choose from.
type ring struct {
	senders []*sender

	mu   sync.Mutex
	turn int
}

func newRing(senders ...*sender) *ring { return &ring{senders: senders} }

// next returns the next sender that is not paused, or else the first to come free.
func (r *ring) next() *sender {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, best := time.Now(), r.turn
	for i := range r.senders {
		candidate := (r.turn + i) % len(r.senders)
		free := r.senders[candidate].freeAt()
		if !free.After(now) {
			best = candidate
			break
		}
		if free.Before(r.senders[best].freeAt()) {
			best = candidate
		}
	}
	r.turn = (best + 1) % len(r.senders)
	return r.senders[best]
}

// maxPacedSenders bounds memory in programs that meet ever more hosts or keys.
// The sender unused for longest is forgotten, and relearnt if it comes back.
const maxPacedSenders = 4096

// pacedSenders keeps a sender for each host and key outside [WithKeys].
type pacedSenders struct {
	mu     sync.Mutex
	recent *simplelru.LRU[senderID, *ring]
}

type senderID struct {
	origin    origin
	keyDigest uint64
}

func newPacedSenders() *pacedSenders {
	recent, _ := simplelru.NewLRU[senderID, *ring](maxPacedSenders, nil) // Fails only for a size below 1.
	return &pacedSenders{recent: recent}
}

func (p *pacedSenders) get(o origin, keyDigest uint64) *ring {
	p.mu.Lock()
	defer p.mu.Unlock()
	id := senderID{o, keyDigest}
	r, ok := p.recent.Get(id)
	if !ok {
		r = newRing(newSender(true))
		p.recent.Add(id, r)
	}
	return r
}
