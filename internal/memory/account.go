package memory

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/ledger"
)

// An account holds the counters of one account, and is their [count.Book].
//
// With many accounts, cache misses are most of a decision's cost. So the id and
// the counters of a usual plan (one rolling limit and two quotas) lie together
// in one allocation of 176 bytes, and only what exceeds that is behind more.
type account struct {
	shape  *shape
	log    count.Log
	idLen  uint8 // zero if the id is too long for id
	id     [39]byte
	logKey ledger.Key
	more   *overflow
	quotas [inlineQuotas]count.Quota
}

const inlineQuotas = 2

// A shape is what many accounts have in common. It is immutable and interned.
type shape struct {
	limiter string
	clock   ledger.Clock // of the last write; no other clock may expire the account
	log     string
	quotas  [inlineQuotas]string
	known   *sync.Map // shape to *shape
}

func (s shape) intern() *shape {
	known, ok := s.known.Load(s)
	if !ok {
		known, _ = s.known.LoadOrStore(s, new(s))
	}
	return known.(*shape)
}

type overflow struct {
	id       string
	closed   [inlineQuotas]history
	counters map[count.ID]*counter
	busy     [4]*counter // some of those, which are quicker to compare than an ID is to hash
}

// A counter is a limit that did not fit in its account, or a grant.
type counter struct {
	id     count.ID
	log    count.Log
	open   count.Quota
	closed history
	holds  count.Holds
	spent  int64
}

func (c *counter) empty() bool {
	return c.log.Empty() && c.open.Empty() && len(c.closed) == 0 && c.holds.Empty() && c.spent == 0
}

// A history holds the closed periods of one quota.
type history []count.Quota

func (h *history) find(end int64, create bool) *count.Quota {
	if i := slices.IndexFunc(*h, func(q count.Quota) bool { return q.End() == end }); i >= 0 {
		return &(*h)[i]
	}
	if !create {
		return nil
	}
	*h = append(*h, count.Quota{})
	return &(*h)[len(*h)-1]
}

func (a *account) setID(id string) {
	if len(id) <= len(a.id) {
		a.idLen = uint8(copy(a.id[:], id))
	} else {
		a.overflow().id = string([]byte(id)) // a copy, as id may be part of something large
	}
}

func (a *account) setClock(clock ledger.Clock) {
	s := *a.shape
	s.clock = clock
	a.shape = s.intern()
}

func (a *account) name() string {
	if a.idLen == 0 {
		return a.more.id
	}
	return string(a.id[:a.idLen])
}

func (a *account) is(limiter, id string) bool {
	if a.idLen == 0 {
		return a.more.id == id && a.shape.limiter == limiter
	}
	return string(a.id[:a.idLen]) == id && a.shape.limiter == limiter
}

func (a *account) overflow() *overflow {
	if a.more == nil {
		a.more = new(overflow)
	}
	return a.more
}

func (a *account) findCounter(id count.ID) *counter {
	if a.more == nil {
		return nil
	}
	for _, c := range a.more.busy {
		if c != nil && c.id.Name == id.Name && c.id.Label == id.Label && c.id.Key == id.Key {
			return c
		}
	}
	return a.more.counters[id]
}

func (a *account) addCounter(id count.ID) *counter {
	more, c := a.overflow(), new(counter)
	if more.counters == nil {
		more.counters = make(map[count.ID]*counter)
	}
	id.Label = strings.Clone(id.Label) // as it may be part of something large
	c.id, more.counters[id] = id, c
	if i := slices.Index(more.busy[:], nil); i >= 0 {
		more.busy[i] = c
	}
	return c
}

func (a *account) counter(id count.ID, create bool) *counter {
	found := a.findCounter(id)
	if found == nil && create {
		return a.addCounter(id)
	}
	return found
}

// Holds implements [count.Book].
func (a *account) Holds(r *ledger.Request, c *ledger.Charge, create bool) *count.Holds {
	if found := a.counter(count.IDOf(r, c), create); found != nil {
		return &found.holds
	}
	return nil
}

// Spent implements [count.Book].
func (a *account) Spent(r *ledger.Request, c *ledger.Charge, create bool) *int64 {
	if found := a.counter(count.IDOf(r, c), create); found != nil {
		return &found.spent
	}
	return nil
}

// Log implements [count.Book].
func (a *account) Log(r *ledger.Request, c *ledger.Charge, create bool) *count.Log {
	if !a.log.Empty() && a.logKey == r.KeyOf(c) && a.shape.log == c.Name && c.Label == "" {
		return &a.log
	}
	return a.otherLog(count.IDOf(r, c), c.Window, create)
}

// otherLog keeps the account's own log for a short window, which is likely to be busy.
func (a *account) otherLog(id count.ID, window time.Duration, create bool) *count.Log {
	if found := a.findCounter(id); found != nil {
		return &found.log
	}
	switch {
	case !create:
		return nil
	case !a.log.Empty() || id.Label != "" || window > time.Hour:
		return &a.addCounter(id).log
	case a.shape.log != id.Name:
		s := *a.shape
		s.log = id.Name
		a.shape = s.intern()
	}
	a.logKey = id.Key
	return &a.log
}

// inline returns the index in a.quotas of the quota that c is for, or -1.
func (a *account) inline(r *ledger.Request, c *ledger.Charge) int {
	if r.KeyOf(c) == (ledger.Key{}) && c.Label == "" {
		for i := range a.quotas {
			if a.shape.quotas[i] == c.Name && !a.vacant(i) {
				return i
			}
		}
	}
	return -1
}

func (a *account) vacant(i int) bool {
	return a.quotas[i].Empty() && (a.more == nil || len(a.more.closed[i]) == 0)
}

// Open implements [count.Book].
func (a *account) Open(r *ledger.Request, c *ledger.Charge, create bool) *count.Quota {
	if i := a.inline(r, c); i >= 0 {
		return &a.quotas[i]
	}
	return a.otherQuota(count.IDOf(r, c), create)
}

func (a *account) otherQuota(id count.ID, create bool) *count.Quota {
	if found := a.findCounter(id); found != nil {
		return &found.open
	}
	if !create {
		return nil
	}
	for i := range a.quotas {
		if a.vacant(i) && id == (count.ID{Name: id.Name}) {
			if a.shape.quotas[i] != id.Name {
				s := *a.shape
				s.quotas[i] = id.Name
				a.shape = s.intern()
			}
			return &a.quotas[i]
		}
	}
	return &a.addCounter(id).open
}

// Closed implements [count.Book]. The rule closes periods only of quotas that
// have an open one, so the quota exists whenever create is set.
func (a *account) Closed(r *ledger.Request, c *ledger.Charge, end int64, create bool) *count.Quota {
	if i := a.inline(r, c); i >= 0 && (create || a.more != nil) {
		return a.overflow().closed[i].find(end, create)
	}
	if found := a.findCounter(count.IDOf(r, c)); found != nil {
		return found.closed.find(end, create)
	}
	return nil
}

func (a *account) empty() bool {
	for i := range a.quotas {
		if !a.vacant(i) {
			return false
		}
	}
	return a.log.Empty() && (a.more == nil || len(a.more.counters) == 0)
}

// appendPeriods appends the periods of a that q selects.
func (a *account) appendPeriods(periods []ledger.Period, q *ledger.Query) []ledger.Period {
	name := a.name()
	add := func(id count.ID, quotas ...count.Quota) {
		for _, quota := range quotas {
			if p := quota.Record().Period(name, id); !quota.Empty() && q.Selects(&p) {
				periods = append(periods, p)
			}
		}
	}
	for i, open := range a.quotas {
		id := count.ID{Name: a.shape.quotas[i]}
		add(id, open)
		if a.more != nil {
			add(id, a.more.closed[i]...)
		}
	}
	if a.more != nil {
		for id, c := range a.more.counters {
			add(id, c.open)
			add(id, c.closed...)
			if p := (ledger.Period{Account: name, Label: id.Label, Used: c.spent, Grant: true}); q.Selects(&p) {
				periods = append(periods, p)
			}
		}
	}
	return periods
}
