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

// Receipts hands out receipts. A slot serves one batch at a time, and no other
// after one that is left in doubt.
type Receipts struct {
	seq atomic.Uint64

	mu   sync.Mutex
	free []string
}

// Next returns a receipt in a slot that is not in use.
func (rs *Receipts) Next() Receipt {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if len(rs.free) == 0 {
		return rs.In(NewSlot())
	}
	slot := rs.free[len(rs.free)-1]
	rs.free = rs.free[:len(rs.free)-1]
	return rs.In(slot)
}

// Reuse frees the slot of a receipt from Next, once its batch's fate is certain.
func (rs *Receipts) Reuse(r Receipt) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.free = append(rs.free, r.Slot)
}

// In returns a receipt in a slot that the caller keeps to one batch at a time.
func (rs *Receipts) In(slot string) Receipt { return Receipt{slot, rs.seq.Add(1)} }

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
