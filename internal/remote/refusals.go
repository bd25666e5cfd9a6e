package remote

import (
	"sync"
	"time"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/ledger"
)

// Both thresholds are refusals of one account within a second or two.
const (
	floodAfter = 4  // from then on, a request whose counters are all known stays here
	guessAfter = 32 // and from then on, so does any that the known ones refuse

	maxCounters = 1 << 16
)

// refusals answers an account that keeps sending while over its limit, so that a
// flood on the service does not become one on the server, whatever its costs and
// keys. It runs the counting rule on the counts that the server last gave, until
// something expires, this process writes to the account, or a second has passed.
//
// A counter that is not known is taken as unused. That never refuses wrongly, but
// the refusal's headers may then show more left of that limit than there is.
// Tests compare those figures, so under a replaced clock nothing is guessed.
type refusals struct {
	mu       sync.Mutex
	accounts map[accountID]*flood
	size     int
	since    time.Time // when accounts was last emptied
}

type flood struct {
	counters map[Counter]*reading
	strikes  int
}

// A Counter names a counter within its account.
type Counter struct {
	Kind ledger.Kind
	count.ID
}

// CounterOf returns the counter that c is for.
func CounterOf(r *ledger.Request, c *ledger.Charge) Counter { return Counter{c.Kind, count.IDOf(r, c)} }

// A reading is a count that came with a refusal.
type reading struct {
	ledger.Count
	slack           int64 // of the charge that it was for
	clock           ledger.Clock
	asked, answered moment
}

// slack returns the most that may be in use if charges[0] is to fit in a window.
func slack(charges []ledger.Charge) int64 {
	most := charges[0].Max
	for _, c := range charges[:1+ledger.Attached(charges)] {
		most -= c.Amount
	}
	return most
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

// repeat fills in r.Counts and reports true, if r is known to be refused.
func (rs *refusals) repeat(r *ledger.Request, now moment) bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	f := rs.accounts[accountID{r.Limiter, r.Account}]
	if f == nil || f.strikes < floodAfter {
		return false
	}
	guess := f.strikes >= guessAfter && r.Clock == nil
	for i := range r.Charges {
		var exact bool
		if r.Counts[i], exact = f.counters[CounterOf(r, &r.Charges[i])].at(now, r, i); !exact && !guess {
			return false
		}
	}
	return !count.Predict(r)
}

// at returns the least that the counter of charge i can now stand at, and whether
// the server would say just the same.
func (k *reading) at(now moment, r *ledger.Request, i int) (n ledger.Count, exact bool) {
	if k == nil || k.clock != r.Clock {
		return n, false
	}
	// The server read its clock between asked and answered. Each sum takes the
	// end that errs towards asking again and towards the longer wait.
	age := now.clock.Sub(k.asked.clock)
	if age < 0 || age >= time.Second || now.real.Sub(k.asked.real) >= time.Second {
		return n, false
	}
	if r.Charges[i].Kind == ledger.Hold && k.Used > 0 {
		return n, false // it may have lapsed, or been released through another replica
	}
	if r.Charges[i].Kind != ledger.Window || k.Used == 0 {
		return k.Count, true
	}
	// The Reset of a refusal is when that charge would fit. A smaller one may fit sooner.
	slack := slack(r.Charges[i:])
	if age >= k.Reset || k.Refused && slack > k.slack {
		return n, false
	}
	n = k.Count
	n.Reset -= max(0, now.clock.Sub(k.answered.clock))
	return n, slack == k.slack || n.Used <= slack
}

// learn notes that the server has just refused r.
func (rs *refusals) learn(r *ledger.Request, asked moment) {
	now := momentOf(r)
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.size >= maxCounters || now.real.Sub(rs.since) > 2*time.Second {
		rs.accounts, rs.size, rs.since = map[accountID]*flood{}, 0, now.real
	}
	id := accountID{r.Limiter, r.Account}
	f := rs.accounts[id]
	if f == nil {
		f = &flood{counters: map[Counter]*reading{}}
		rs.accounts[id] = f
	}
	f.strikes++
	rs.size -= len(f.counters)
	for i := range r.Charges {
		f.counters[CounterOf(r, &r.Charges[i])] = &reading{r.Counts[i], slack(r.Charges[i:]), r.Clock, asked, now}
	}
	rs.size += len(f.counters)
}

func (rs *refusals) forget(id accountID) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	delete(rs.accounts, id)
}
