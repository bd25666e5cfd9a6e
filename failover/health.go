package failover

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

const (
	probeTimeout = time.Second
	probeEvery   = time.Second
	failureTTL   = 3 * time.Second

	// samples is how many accounts stand for the whole store. It is enough to reach
	// every shard of a small cluster, and some working shard of a large one.
	samples = 16
)

// health knows which accounts the remote store cannot serve, so that their
// requests need not wait to find that out.
//
// A failed request speaks only for its own account, since it may be that one
// row is busy or one shard is down. The whole store counts as down only while it
// cannot read any of a sample of accounts.
type health struct {
	remote      planlimit.Store
	work        *background
	maxAccounts int

	down    atomic.Bool
	suspect chan struct{} // tells watch of a failure

	mu       sync.RWMutex
	accounts map[accountID]status
}

type status struct{ failed, probed time.Time }

// serves reports whether the store is worth asking about an account. If it is not,
// a probe finds out when that changes.
func (h *health) serves(id accountID) bool {
	if h.down.Load() {
		return false
	}
	h.mu.RLock()
	s, known := h.accounts[id]
	h.mu.RUnlock()
	if !known || time.Since(s.failed) >= failureTTL {
		return true
	}
	h.check(id)
	return false
}

// note takes in what the store has just answered about an account.
func (h *health) note(id accountID, err error) {
	if !isOutage(err) {
		h.update(id, func(s *status) { s.failed = time.Time{} })
		return
	}
	h.update(id, func(s *status) { s.failed = time.Now() })
	select {
	case h.suspect <- struct{}{}:
	default:
	}
}

// isOutage tells a store that is down from one that rejects a request, and from
// a client that has hung up.
func isOutage(err error) bool {
	return err != nil && !errors.Is(err, ledger.ErrRejected) && !errors.Is(err, context.Canceled)
}

// check starts a probe of an account, unless it has just had one.
func (h *health) check(id accountID) {
	if h.due(id) {
		h.work.start(func() { _ = h.probe(id) })
	}
}

// due reports whether it is time to probe an account, and if so restarts the wait.
func (h *health) due(id accountID) (due bool) {
	h.update(id, func(s *status) {
		if due = time.Since(s.probed) >= probeEvery; due {
			s.probed = time.Now()
		}
	})
	return due
}

func (h *health) update(id accountID, change func(*status)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s, known := h.accounts[id]; known || len(h.accounts) < h.maxAccounts {
		change(&s)
		h.accounts[id] = s
	}
}

// probe finds out whether the store serves an account, and notes the answer.
func (h *health) probe(id accountID) error {
	err := h.read(id)
	h.note(id, err)
	return err
}

func (h *health) read(id accountID) error {
	ctx, cancel := context.WithTimeoutCause(h.work.ctx, probeTimeout, ledger.ErrTimeout)
	defer cancel()
	_, err := h.remote.Charge(ctx, remote.Probe(id.limiter, id.account))
	return err
}

// watch checks the whole store after a failure, and until it is back.
func (h *health) watch() {
	for {
		select {
		case <-h.work.ctx.Done():
			return
		case <-h.suspect:
		}
		for h.checkAll(); h.work.rest(probeEvery/2) && h.down.Load(); {
			h.checkAll()
		}
	}
}

func (h *health) checkAll() {
	var reads sync.WaitGroup
	var answered atomic.Bool
	for i := range samples {
		reads.Go(func() {
			if !isOutage(h.read(accountID{"failover:", strconv.Itoa(i)})) {
				answered.Store(true)
			}
		})
	}
	reads.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	if wasDown := h.down.Swap(!answered.Load()); wasDown && answered.Load() {
		clear(h.accounts) // their failures are explained
	}
}

// forgetOld drops what no longer bears on any request.
func (h *health) forgetOld() {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.accounts, func(_ accountID, s status) bool {
		return time.Since(s.failed) >= failureTTL && time.Since(s.probed) >= probeEvery
	})
}

func (h *health) forget(id accountID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.accounts, id)
}
