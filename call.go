package planlimit

import (
	"context"
	"fmt"
	"time"

	"github.com/planlimit/planlimit/ledger"
)

// A call is one trip to the store: a caller, the charges made from its plan, and
// what came of them. Calls are pooled, so that a request need not allocate.
type call struct {
	*Limiter
	caller Caller
	plan   *plan
	groups []string
	cost   int64

	now, monotonic int64    // nanoseconds
	limits         []*limit // in the order of req.Charges
	req            ledger.Request

	outcome
	scratch

	room struct { // for the limits and charges of a call that has its own
		limits  [8]*limit
		charges [8]ledger.Charge
	}
}

type outcome struct {
	unidentified bool          // the identify function gave no caller
	counted      bool          // the store has answered, so req.Counts holds
	reason       *reason       // why the call is refused; nil if it is admitted
	err          error         // the cause, if that is not a limit
	decisive     int           // which limit refused, or else is the tightest; -1 if none can refuse
	wait         time.Duration // until a refused call would fit; 0 if waiting cannot help
	storeTime    time.Duration
}

func (l *Limiter) newCall() *call {
	if c, ok := l.idleCalls.Get().(*call); ok {
		return c
	}
	return &call{Limiter: l, req: ledger.Request{Limiter: l.name, Clock: l.clock.replaced}}
}

func (c *call) release() {
	c.plan, c.caller.Key, c.outcome = nil, "", outcome{}
	c.idleCalls.Put(c)
}

// decide charges c.caller's limits, those of the groups included.
func (c *call) decide(ctx context.Context, groups []string, cost int64) {
	err := c.open()
	if err == nil {
		err = checkCost(cost)
	}
	if err != nil {
		c.fail(err)
		return
	}
	if cost == 1 && len(groups) == 0 && len(c.caller.Overrides) == 0 && c.caller.BillingAnchor.IsZero() {
		c.addUsualLimits()
	} else {
		c.addLimits(groups, cost)
	}
	c.charge(ctx)
}

func checkCost(cost int64) error {
	if cost < 0 || cost > ledger.MaxCount {
		return fmt.Errorf("planlimit: the cost is %d: use from 0 to 2^53", cost)
	}
	return nil
}

// open checks c.caller, finds its plan and starts a request without charges.
func (c *call) open() (err error) {
	if c.plan, err = c.table.Load().planOf(&c.caller); err == nil {
		c.start()
	}
	return err
}

func (c *call) start() {
	c.now, c.monotonic = c.clock.read()
	c.limits, c.groups, c.cost = c.limits[:0], c.groups[:0], 0
	r := &c.req
	r.Account, r.Key, r.Now = c.caller.Account, ledger.Key{}, c.now/int64(time.Second)
	r.Charges, r.Counts = r.Charges[:0], r.Counts[:0]
}

func (c *call) addLimits(groups []string, cost int64) {
	c.groups, c.cost = groups, cost
	for _, l := range c.plan.limits {
		if l.appliesTo(groups) {
			c.add(l, l.amount(cost))
		}
	}
}

// add adds a charge to l, as it stands for this caller at this time.
func (c *call) add(l *limit, amount int64) {
	charge := c.addCharge(l, amount)
	if o := c.caller.override(l.name, c.now); o != nil {
		charge.Max = o.Max
	}
	if l.kind != rolling {
		period := c.calendar.period(l.kind, c.req.Now, &c.caller.BillingAnchor)
		charge.Start, charge.End = period.start, period.end
	}
}

func (c *call) addCharge(l *limit, amount int64) *ledger.Charge {
	r := &c.req
	if len(c.limits) == 0 { // the last call's may be shared
		c.limits, r.Charges = c.room.limits[:0], c.room.charges[:0]
	}
	if l.perKey && r.Key == (ledger.Key{}) {
		r.Key = c.caller.keyDigest()
	}
	c.limits = append(c.limits, l)
	r.Charges = append(r.Charges, l.charge)
	c.makeCounts()
	charge := &r.Charges[len(r.Charges)-1]
	if charge.Amount = amount; c.caller.Anonymous {
		charge.Keep = 0
	}
	return charge
}

func (c *call) makeCounts() {
	if r, n := &c.req, len(c.limits); n <= cap(r.Counts) {
		r.Counts = r.Counts[:n]
	} else {
		r.Counts = make([]ledger.Count, n, 2*n)
	}
}

// onlyRead makes c spend nothing, and still get the counts for its headers.
func (c *call) onlyRead() {
	c.req.Charges = append(c.room.charges[:0], c.req.Charges...) // they may be shared
	for i := range c.req.Charges {
		c.req.Charges[i].Amount = 0
	}
}

// charge has the store decide, and reads the outcome from its counts.
func (c *call) charge(ctx context.Context) {
	hopeless := c.beyondPlan()
	if hopeless >= 0 {
		c.onlyRead()
	}
	admitted, err := c.send(ctx)
	switch {
	case err != nil:
		c.failStore(ctx, err)
	case hopeless >= 0:
		c.req.Counts[hopeless].Refused = true
		c.counted, c.reason, c.decisive = true, notAllowed, hopeless
	case admitted:
		c.counted, c.decisive = true, c.tightest()
		c.announce(ctx)
	default:
		c.refuse(ctx)
	}
}

// send passes c's charges to the store.
func (c *call) send(ctx context.Context) (admitted bool, err error) {
	if len(c.limits) == 0 {
		return true, nil
	}
	began := c.monotonic
	if c.memory != nil {
		if admitted, err = c.memory.Charge(&c.req, began); c.observers == nil {
			return admitted, err // too quick to be worth timing
		}
	} else {
		ctx, cancel := context.WithTimeout(ctx, c.storeTimeout)
		defer cancel()
		admitted, err = c.store.Charge(ctx, &c.req)
	}
	// Waits count from the store's answer, so that obeying them works.
	c.now, c.monotonic = c.clock.read()
	c.storeTime = time.Duration(c.monotonic - began)
	return admitted, err
}

// adjust has the store apply c's charges whatever the limits say. The client's
// hanging up does not stop it.
func (c *call) adjust(ctx context.Context) error {
	if c.memory != nil {
		c.memory.Adjust(&c.req)
	} else {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.storeTimeout)
		defer cancel()
		if err := c.store.Adjust(ctx, &c.req); err != nil {
			return storeError(err)
		}
	}
	c.announce(ctx)
	return nil
}

func storeError(err error) error { return fmt.Errorf("planlimit: store: %w", err) }
