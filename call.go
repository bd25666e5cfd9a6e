package planlimit

import (
	"context"
	"fmt"
	"time"

	"github.com/planlimit/planlimit/ledger"
)

// A call is one trip to the store: a caller, the charges made from its plan, and
// what came of them. It stays on the stack and borrows a workspace, so that a
// request need not allocate.
type call struct {
	*Limiter
	*workspace
	caller Caller
	plan   *plan

	now, monotonic int64 // nanoseconds

	unidentified bool          // the identify function gave no caller
	counted      bool          // the store has answered, so req.Counts and summary hold
	reason       *reason       // why the call is refused; nil if it is admitted
	err          error         // the cause, if that is not a limit
	wait         time.Duration // until a refused call would fit; 0 if waiting cannot help
	storeTime    time.Duration
	summary
}

// A workspace is the part of a call that has to be on the heap.
type workspace struct {
	sheet
	req   ledger.Request
	usual *usualCharges // if sheet and req.Charges are shared
	scratch
	room *room
}

// A room holds the limits and charges of a call that has its own. It lies apart
// because the collector marks objects of up to 512 bytes more cheaply.
type room struct {
	limits  [8]*limit
	charges [8]ledger.Charge
}

func (l *Limiter) newCall() *call {
	return &call{Limiter: l, workspace: l.workspaces.Get().(*workspace)}
}

func (c *call) release() { c.workspaces.Put(c.workspace) }

// decide charges c.caller's limits, those of the groups included.
func (c *call) decide(ctx context.Context, groups []string, cost int64) {
	var err error
	if c.plan, err = c.table.Load().planOf(&c.caller); err != nil {
		c.fail(err)
		return
	}
	c.stamp() // not start, since the workspace may hold the usual charges already
	switch {
	case cost == 1 && len(groups) == 0 && len(c.caller.Overrides) == 0 && c.caller.BillingAnchor.IsZero():
		c.useUsualCharges()
	case validCount(cost):
		c.useLimits(groups, cost)
	default:
		c.fail(checkCost(cost))
		return
	}
	c.charge(ctx)
}

func checkCost(cost int64) error {
	if !validCount(cost) {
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
	c.stamp()
	c.clearCharges()
}

// stamp gives the request its account and its time.
func (c *call) stamp() {
	c.now, c.monotonic = c.clock.read()
	c.req.Account, c.req.Key, c.req.Now = c.caller.Account, ledger.Key{}, c.now/int64(time.Second)
}

// charge has the store decide, and reads the outcome from its counts.
func (c *call) charge(ctx context.Context) {
	if c.hopeless >= 0 {
		c.onlyRead()
	}
	admitted, err := c.send(ctx)
	if err != nil {
		c.failStore(ctx, storeError(err))
		return
	}
	c.decisive = c.summarize()
	switch {
	case c.hopeless >= 0:
		c.req.Counts[c.hopeless].Refused = true
		c.counted, c.reason, c.decisive = true, notAllowed, c.hopeless
	case admitted:
		c.counted = true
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
