package failover

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

type accountID struct{ limiter, account string }

func idOf(r *ledger.Request) accountID { return accountID{r.Limiter, r.Account} }

// debts is what has been counted in process and not yet in the remote store.
type debts struct {
	mu       sync.RWMutex
	accounts map[accountID]*debt
	spare    int // how many more entries there may be
	closed   bool
	losses   remote.Losses // so far, only hand-overs of unknown fate
}

type debt struct {
	queues  map[remote.Counter][]*entry // each in order, since a change of plan makes it matter
	doubts  []doubt
	attempt *attempt // the hand-over under way, if any
}

// A doubt is a request that was served in process after the remote store had been
// asked, and may have counted it too.
type doubt struct {
	*remote.DoubtError
	amounts remote.Tally
}

var (
	errClosed = errors.New("failover: the store is closed")
	errFull   = errors.New("failover: the store is down, and too much usage is waiting for it: raise WithMaxAccounts")
)

// incur runs apply, which counts r in process, and if it did, records the debt.
// cause is why the remote store gave no answer.
func (ds *debts) incur(r *ledger.Request, adjustment bool, cause error, apply func() (applied bool, err error)) error {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	d := ds.accounts[idOf(r)]
	switch {
	case ds.closed:
		return errClosed
	case ds.spare < len(r.Charges) && ds.spare < d.newCounters(r):
		return errFull
	case slices.ContainsFunc(r.Charges, func(c ledger.Charge) bool { return c.Required && !d.hasTicket(r, &c) }):
		return errors.Join(errors.New("failover: only the store can tell whether the job is still open: try again shortly"), cause)
	}
	r.Degraded = true
	if applied, err := apply(); !applied {
		return err
	}
	entries := entriesOf(r, adjustment)
	if len(entries) == 0 {
		return nil
	}
	if d == nil {
		d = &debt{queues: map[remote.Counter][]*entry{}}
		ds.accounts[idOf(r)] = d
	}
	for _, e := range entries {
		ds.push(d, e)
	}
	if err, ok := errors.AsType[*remote.DoubtError](cause); ok {
		var amounts remote.Tally
		for _, e := range entries {
			amounts.Add(&e.Request, 1)
		}
		d.doubts = append(slices.DeleteFunc(d.doubts, doubt.Resolved), doubt{err, amounts})
	}
	return nil
}

// newCounters returns for how many of r's charges no entry of d can still grow.
func (d *debt) newCounters(r *ledger.Request) (n int) {
	for i := range r.Charges {
		if c := &r.Charges[i]; c.Amount != 0 {
			if e := d.last(remote.CounterOf(r, c)); e == nil || e.sending || e.Charges[0].Amount < 0 {
				n++
			}
		}
	}
	return n
}

// hasTicket reports whether c releases a ticket that only this process knows of.
func (d *debt) hasTicket(r *ledger.Request, c *ledger.Charge) bool {
	e := d.last(remote.CounterOf(r, c))
	return e != nil && !e.sending && e.Charges[0].Amount >= -c.Amount
}

func (d *debt) last(counter remote.Counter) *entry {
	if d == nil || len(d.queues[counter]) == 0 {
		return nil
	}
	return d.queues[counter][len(d.queues[counter])-1]
}

// push adds e to the end of its queue.
func (ds *debts) push(d *debt, e *entry) {
	counter := e.counter()
	last := d.last(counter)
	if last == nil || !last.absorbs(e) {
		d.queues[counter] = append(d.queues[counter], e)
		ds.spare--
		return
	}
	if last.absorb(e); last.Charges[0].Amount == 0 {
		ds.keep(d, counter, d.queues[counter][:len(d.queues[counter])-1])
	}
}

// keep shortens a queue to rest.
func (ds *debts) keep(d *debt, counter remote.Counter, rest []*entry) {
	ds.spare += len(d.queues[counter]) - len(rest)
	if d.queues[counter] = rest; len(rest) == 0 {
		delete(d.queues, counter)
	}
}

// next returns the first entries of up to n of d's counters, which then stop
// growing. If there are none, it forgets the debt.
func (ds *debts) next(id accountID, d *debt, n int) (entries []*entry) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	for _, queue := range d.queues {
		queue[0].sending = true
		if entries = append(entries, queue[0]); len(entries) == n {
			break
		}
	}
	if len(entries) == 0 && ds.accounts[id] == d {
		delete(ds.accounts, id)
	}
	return entries
}

// sent takes the outcome of an entry from next. One that has failed takes in what
// has come since, or else each attempt of a long outage would add an entry.
func (ds *debts) sent(d *debt, e *entry, err error) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	counter := e.counter()
	queue := d.queues[counter]
	e.sending = false
	switch {
	case len(queue) == 0: // the account has been erased
	case errors.Is(err, ledger.ErrPending):
		ds.losses.Unconfirmed.Add(&e.Request, 1)
		fallthrough
	case err == nil:
		ds.keep(d, counter, queue[1:])
	default:
		ds.keep(d, counter, nil)
		for _, e := range queue {
			ds.push(d, e)
		}
	}
}

// forget drops an account's debt.
func (ds *debts) forget(id accountID) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if d := ds.accounts[id]; d != nil {
		for counter := range d.queues {
			ds.keep(d, counter, nil)
		}
		delete(ds.accounts, id)
	}
	maps.DeleteFunc(ds.losses.Unconfirmed, func(l ledger.Lost, _ int64) bool { return id == accountID{l.Limiter, l.Account} })
}

func (ds *debts) owing() []accountID {
	ds.mu.RLock()
	defer ds.mu.RUnlock()
	return slices.Collect(maps.Keys(ds.accounts))
}

func (ds *debts) owes(id accountID) bool {
	ds.mu.RLock()
	defer ds.mu.RUnlock()
	return ds.accounts[id] != nil
}

func (ds *debts) bearOn(q *ledger.Query) bool {
	if q.Account != "" {
		return ds.owes(accountID{q.Limiter, q.Account})
	}
	return slices.ContainsFunc(ds.owing(), func(id accountID) bool { return id.limiter == q.Limiter })
}

func (ds *debts) close() {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	ds.closed = true
}

// lost empties the debts into an error, which is nil if no quota is among them.
func (ds *debts) lost() error {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	losses := ds.losses
	for _, d := range ds.accounts {
		for _, queue := range d.queues {
			for _, e := range queue {
				losses.Unsent.Add(&e.Request, 1)
			}
		}
		for _, doubt := range slices.DeleteFunc(d.doubts, doubt.Resolved) {
			losses.Doubt(doubt.amounts)
		}
	}
	clear(ds.accounts)
	ds.losses = remote.Losses{}
	return losses.Err()
}
