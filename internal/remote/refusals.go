package remote

import (
	"slices"
	"sync"
	"time"

	"github.com/planlimit/planlimit/ledger"
)

const (
	floodAfter  = 4 // refusals of the same request within about a second
	maxRefusals = 1 << 16
	maxPerKey   = 4 // different requests
)

// refusals answers a caller that keeps sending while over its limit, so that a
// flood on the service does not become one on the server. It repeats the
// server's refusal of the very same charges until something expires, this
// process writes to the account, or a second has passed.
type refusals struct {
	mu       sync.Mutex
	accounts map[accountID]map[ledger.Key][]*refusal
	size     int
	since    time.Time // when accounts was last emptied
}

type refusal struct {
	clock           ledger.Clock
	charges         []ledger.Charge
	counts          []ledger.Count
	asked, answered moment
	strikes         int
}

// A moment is the real time, and the time on a request's clock.
type moment struct{ real, clock time.Time }

func momentOf(r *ledger.Request) moment {
	now := time.Now()
	if r.Clock != nil {
		return moment{now, r.Clock.Now()}
	}
	return moment{now, now}
}

func (rs *refusals) find(r *ledger.Request) *refusal {
	for _, known := range rs.accounts[accountID{r.Limiter, r.Account}][r.Key] {
		if known.clock == r.Clock && slices.Equal(known.charges, r.Charges) {
			return known
		}
	}
	return nil
}

// repeat fills in r.Counts and reports true, if r is known to be refused.
func (rs *refusals) repeat(r *ledger.Request, now moment) bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	known := rs.find(r)
	if known == nil || known.strikes < floodAfter || now.real.Sub(known.asked.real) >= time.Second {
		return false
	}
	// The server read its clock between asked and answered. Each sum takes the
	// end that errs towards asking again and towards the longer wait.
	age := now.clock.Sub(known.asked.clock)
	if age < 0 || age >= time.Second {
		return false
	}
	for i, n := range known.counts {
		switch rolling := r.Charges[i].Kind == ledger.Window; {
		case !rolling && r.Now >= n.End, rolling && n.Used > 0 && age >= n.Reset:
			return false
		case rolling && n.Used > 0:
			n.Reset -= max(0, now.clock.Sub(known.answered.clock))
		}
		r.Counts[i] = n
	}
	return true
}

// learn notes that the server has just refused r.
func (rs *refusals) learn(r *ledger.Request, asked moment) {
	now := momentOf(r)
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.size >= maxRefusals || now.real.Sub(rs.since) > 2*time.Second {
		rs.accounts, rs.size, rs.since = map[accountID]map[ledger.Key][]*refusal{}, 0, now.real
	}
	known := rs.find(r)
	if known == nil {
		id := accountID{r.Limiter, r.Account}
		if rs.accounts[id] == nil {
			rs.accounts[id] = map[ledger.Key][]*refusal{}
		}
		known = &refusal{clock: r.Clock, charges: slices.Clone(r.Charges)}
		others := rs.accounts[id][r.Key]
		rs.accounts[id][r.Key] = append(others[max(0, len(others)-maxPerKey+1):], known)
		rs.size++
	}
	known.counts = append(known.counts[:0], r.Counts...)
	known.asked, known.answered = asked, now
	known.strikes++
}

func (rs *refusals) forget(id accountID) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	delete(rs.accounts, id)
}
