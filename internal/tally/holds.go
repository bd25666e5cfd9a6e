package tally

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/ledger"
)

const (
	// HoldTTL is how long a hold outlasts its last renewal. It bears two renewals
	// that fail, and leaves what a dead process held free within 30 seconds.
	HoldTTL    = 25 * time.Second
	renewEvery = 8 * time.Second

	// jobGrace is how long after its holds have lapsed a job can still be settled.
	jobGrace = 24 * time.Hour
)

// ErrSettled is planlimit.ErrSettled.
var ErrSettled = errors.New("planlimit: the request has already been settled, cancelled or refunded")

// errSpent is the error of a job that has no ticket any more.
var errSpent = fmt.Errorf("%w, or its hold lapsed over a day ago: the job's token is spent", ErrSettled)

// ticket is the limit of a hold that stands for one job. Only one change can release it.
var ticket = plan.Compile(plan.Spec{Kind: plan.Concurrent, Name: "job:", Max: ledger.Unlimited})

// AddTicket makes t a job that is held for d.
func (t *Tally) AddTicket(d time.Duration) {
	c := t.Add(ticket, &ticket.Charge)
	c.Label, c.Amount, c.Window = rand.Text(), 1, d+jobGrace
}

// CheckTicket returns [ErrSettled] unless the store still has t's ticket.
func (s *Store) CheckTicket(ctx context.Context, t *Tally) error {
	adj := s.newAdjustment(t)
	defer s.adjustments.Put(adj)
	for i, l := range t.Limits {
		if l == ticket {
			adj.add(t, i, 0)
		}
	}
	_, monotonic := s.Clock.Read()
	_, err := s.Charge(ctx, &adj.Tally, monotonic)
	if err == nil && !adj.Degraded && (len(adj.Counts) == 0 || adj.Counts[0].Used == 0) {
		return errSpent
	}
	return err
}

// A lease renews the holds of a tally until they are released.
//
// Holds share entries in the store, so one must never be released twice. A renewal
// therefore takes their expiries out of the lease while it is under way.
type lease struct {
	store   *Store
	account Tally // without charges
	timer   *time.Timer

	mu    sync.Mutex
	holds []hold
	ended bool
}

type hold struct {
	limit          *plan.Limit
	label          string
	amount, expiry int64 // expiry is zero unless the hold is known to be in the store
}

// Renew keeps t's holds from lapsing until a change releases them, or t is abandoned.
func (s *Store) Renew(t *Tally) {
	if !t.Holds() {
		return
	}
	l := &lease{store: s, holds: make([]hold, 0, len(t.Charges)/2+1)}
	l.account.ResetFor(t, t.Time)
	for i := range t.Charges {
		if c := &t.Charges[i]; c.Kind == ledger.Hold && c.Amount > 0 {
			l.holds = append(l.holds, hold{t.Limits[i], c.Label, c.Amount, t.Counts[i].Expiry})
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	t.lease, l.timer = l, time.AfterFunc(renewEvery, l.renew)
}

// Abandon leaves what t still holds to lapse.
func (t *Tally) Abandon() {
	if l := t.lease; l != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.end(t)
	}
}

func (l *lease) end(t *Tally) {
	l.timer.Stop()
	l.ended, t.lease = true, nil
}

// release puts the release of t's holds into adj, and calls apply to finish and send it.
func (t *Tally) release(adj *adjustment, apply func() error) error {
	l, next := t.lease, 0
	if l != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
	}
	for i := range t.Charges {
		c, expiry := &t.Charges[i], t.Counts[i].Expiry
		if c.Kind != ledger.Hold || c.Amount == 0 {
			continue
		}
		if l != nil {
			expiry, next = l.holds[next].expiry, next+1
		}
		if t.Limits[i] == ticket {
			release := adj.add(t, i, -c.Amount)
			release.Required, release.Expiry = true, 0
		} else if expiry != 0 {
			adj.add(t, i, -c.Amount).Expiry = expiry
		}
	}
	if err := apply(); err != nil {
		return err
	}
	for i := range t.Charges {
		if c := &t.Charges[i]; c.Kind == ledger.Hold {
			c.Amount = 0
		}
	}
	if l != nil {
		l.end(t)
	}
	return nil
}

func (l *lease) renew() {
	l.mu.Lock()
	holds, ended := slices.Clone(l.holds), l.ended
	for i := range l.holds {
		l.holds[i].expiry = 0
	}
	l.mu.Unlock()
	if ended {
		return
	}

	began := time.Now()
	l.replace(holds, true)

	l.mu.Lock()
	if l.holds, ended = holds, l.ended; !ended {
		l.timer.Reset(max(renewEvery-time.Since(began), time.Second))
	}
	l.mu.Unlock()
	if ended { // meanwhile, when these could not be released
		l.replace(holds, false)
	}
}

// replace releases holds and, if again is set, takes them anew in the same step. It
// leaves them with the expiries that they are then known to have.
func (l *lease) replace(holds []hold, again bool) {
	adj := l.store.newAdjustment(&l.account)
	defer l.store.adjustments.Put(adj)
	for _, h := range holds {
		if h.expiry != 0 {
			adj.AddHold(h.limit, h.label, -h.amount, HoldTTL).Expiry = h.expiry
		}
	}
	released := len(adj.Charges)
	for i := 0; i < len(holds) && again; i++ {
		adj.AddHold(holds[i].limit, holds[i].label, holds[i].amount, HoldTTL)
	}
	err := l.store.adjustWithin(context.Background(), &adj.Tally, renewEvery)
	for i := 0; i < len(holds) && again; i++ {
		if err == nil {
			holds[i].expiry = adj.Counts[released+i].Expiry
		} else if errors.Is(err, ledger.ErrPending) {
			holds[i].expiry = 0
		}
	}
}

// AddHold appends a hold on l that lasts for ttl.
func (t *Tally) AddHold(l *plan.Limit, label string, amount int64, ttl time.Duration) *ledger.Charge {
	return t.Add(l, &ledger.Charge{Kind: ledger.Hold, Name: l.Name, PerKey: l.PerKey, Label: label, Amount: amount, Window: ttl})
}
