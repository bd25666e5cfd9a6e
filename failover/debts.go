package failover

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/ledger"
)

type accountID struct{ limiter, account string }

func idOf(r *ledger.Request) accountID { return accountID{r.Limiter, r.Account} }

// debts is what has been counted in process and not yet in the remote store.
type debts struct {
	mu          sync.Mutex
	accounts    map[accountID]*debt
	room        int // for more entries
	closed      bool
	stopped     bool // no hand-over starts any more
	unconfirmed []Lost
}

type debt struct {
	entries []*entry            // in order, since a change of plan or a reset makes it matter
	latest  map[count.ID]*entry // those that can still grow
	attempt *attempt            // the hand-over under way, if any
}

// An entry is one adjustment to be made.
type entry struct {
	id     count.ID
	now    int64
	clock  ledger.Clock
	charge ledger.Charge

	overage int64 // in process: before a positive charge, or after a negative one
}

// incur runs apply, which counts r in process, and if it did, records the debt.
func (ds *debts) incur(r *ledger.Request, apply func() (applied bool, err error)) error {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	d := ds.accounts[idOf(r)]
	switch {
	case ds.closed:
		return errors.New("failover: the store is closed")
	case ds.room < d.entriesNeeded(r):
		return errors.New("failover: the store is down, and too much usage is waiting for it: raise WithMaxAccounts")
	}
	if applied, err := apply(); !applied || !r.Writes() {
		return err
	}
	if d == nil {
		d = &debt{latest: map[count.ID]*entry{}}
		ds.accounts[idOf(r)] = d
	}
	for i, c := range r.Charges {
		if c.Amount > 0 {
			c.Start, c.End = r.Counts[i].Start, r.Counts[i].End
		}
		id := count.IDOf(r, &c)
		overage := r.Counts[i].Overage - r.Counts[i].NewOverage
		if c.Amount != 0 && !d.latest[id].absorb(&c, overage) {
			e := &entry{id, r.Now, r.Clock, c, overage}
			d.entries, d.latest[id] = append(d.entries, e), e
			ds.room--
		}
	}
	return nil
}

func (d *debt) entriesNeeded(r *ledger.Request) (n int) {
	for i := range r.Charges {
		if c := &r.Charges[i]; c.Amount != 0 && (d == nil || !d.latest[count.IDOf(r, c)].absorbs(c)) {
			n++
		}
	}
	return n
}

// absorbs reports whether adding c's amount to e is the same as applying c after it.
func (e *entry) absorbs(c *ledger.Charge) bool {
	return e != nil && e.charge.Amount >= 0 && e.charge.Amount+c.Amount >= 0 &&
		e.charge.End == c.End && e.charge.Max == c.Max && e.charge.MaxOverage == c.MaxOverage
}

// absorb adds c's amount to e if it can, and reports whether it did. It cannot
// take a credit that has reduced the overage from before e.
func (e *entry) absorb(c *ledger.Charge, overage int64) bool {
	if !e.absorbs(c) || c.Amount < 0 && overage < e.overage {
		return false
	}
	e.charge.Amount = min(e.charge.Amount+c.Amount, ledger.MaxCount)
	return true
}

func (e *entry) request(id accountID) *ledger.Request {
	return &ledger.Request{
		Limiter: id.limiter, Account: id.account, Key: e.id.Key, Now: e.now, Clock: e.clock,
		Charges: []ledger.Charge{e.charge}, Counts: make([]ledger.Count, 1),
	}
}

// appendLost appends e if it is usage of a quota.
func (e *entry) appendLost(list []Lost, id accountID) []Lost {
	if c := &e.charge; c.Kind != ledger.Window && c.Amount != 0 {
		return append(list, Lost{id.limiter, count.Record{Start: c.Start, End: c.End, Keep: c.Keep, Used: c.Amount}.Period(id.account, e.id)})
	}
	return list
}

// next returns the first entry of an account's debt, which then stops growing,
// having dropped the one before if it is paid. At the end it forgets the account.
func (ds *debts) next(id accountID, paid bool) *entry {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	d := ds.accounts[id]
	if paid {
		d.entries = d.entries[1:]
		ds.room++
	}
	if len(d.entries) == 0 {
		delete(ds.accounts, id)
		return nil
	}
	e := d.entries[0]
	if d.latest[e.id] == e {
		delete(d.latest, e.id)
	}
	return e
}

// unpaid lets the entry that next returned grow again, and folds into it what has
// come since. Otherwise each failed attempt of a long outage would use up room.
func (ds *debts) unpaid(id accountID) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	d := ds.accounts[id]
	e := d.entries[0]
	for {
		i := slices.IndexFunc(d.entries, func(later *entry) bool { return later != e && later.id == e.id })
		if i < 0 {
			d.latest[e.id] = e
			return
		}
		if !e.absorb(&d.entries[i].charge, d.entries[i].overage) {
			return
		}
		d.entries = slices.Delete(d.entries, i, i+1)
		ds.room++
	}
}

func (ds *debts) owing() []accountID {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	return slices.Collect(maps.Keys(ds.accounts))
}

func (ds *debts) owes(id accountID) bool {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	return ds.accounts[id] != nil
}

// anyAccount returns one of the accounts that owe, at random.
func (ds *debts) anyAccount() (account string, owed bool) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	for id := range ds.accounts {
		return id.account, true
	}
	return "", false
}

func (ds *debts) bearOn(q *ledger.Query) bool {
	if q.Account != "" {
		return ds.owes(accountID{q.Limiter, q.Account})
	}
	_, owed := ds.anyAccount()
	return owed
}

func (ds *debts) close() {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	ds.closed = true
}

func (ds *debts) stop() {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	ds.stopped = true
}

// lost empties the debts into an error, which is nil if no quota is among them.
func (ds *debts) lost() error {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	err := &LostError{Unconfirmed: ds.unconfirmed}
	for id, d := range ds.accounts {
		for _, e := range d.entries {
			err.Unsent = e.appendLost(err.Unsent, id)
		}
	}
	clear(ds.accounts)
	if ds.unconfirmed = nil; err.Unsent == nil && err.Unconfirmed == nil {
		return nil
	}
	return err
}
