package remote

import (
	"crypto/rand"
	"sync"
	"sync/atomic"
)

// A Receipt says where the server notes that it has applied a batch, so that the
// batch's fate can be learnt after a lost reply.
type Receipt struct {
	Slot string // letters and digits
	Seq  uint64 // rises with each batch that uses the slot
}

// Receipts numbers the receipts of one store.
type Receipts struct{ seq atomic.Uint64 }

// In returns a receipt in a slot that the caller keeps to one batch at a time.
func (rs *Receipts) In(slot string) Receipt { return Receipt{slot, rs.seq.Add(1)} }

// Slots hands out slots for receipts. A slot serves one batch at a time, and no
// other after one that is left in doubt.
type Slots struct {
	mu   sync.Mutex
	free []string
}

// Take returns a slot that is not in use.
func (s *Slots) Take() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.free) == 0 {
		return NewSlot()
	}
	slot := s.free[len(s.free)-1]
	s.free = s.free[:len(s.free)-1]
	return slot
}

// Free takes back a slot once its batch's fate is certain.
func (s *Slots) Free(slot string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.free = append(s.free, slot)
}

// NewSlot returns a slot that no other process has.
func NewSlot() string { return rand.Text()[:16] }

// Sort parts the jobs that are to be applied from those that are in doubt.
func Sort(jobs []*Job) (fresh []*Job, inDoubt map[Receipt][]*Job) {
	fresh, inDoubt = make([]*Job, 0, len(jobs)), map[Receipt][]*Job{}
	for _, job := range jobs {
		if job.Outcome == InDoubt {
			inDoubt[job.Receipt] = append(inDoubt[job.Receipt], job)
		} else {
			fresh = append(fresh, job)
		}
	}
	return fresh, inDoubt
}
