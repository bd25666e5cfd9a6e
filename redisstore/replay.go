package redisstore

import (
	"time"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

// A replay works out the counts of calls, by running the rule on counters that
// stand as the script reported them. It is a [count.Book] with one counter for
// each charge, and its clock shows zero.
type replay struct {
	request  ledger.Request
	counters []counter
	closed   count.Quota // takes a period that the rule closes
}

type counter struct {
	log   count.Log
	quota count.Quota
	holds count.Holds
	spent int64

	// Only the script knows a counter's entries, so it gives these times itself.
	reset, wait time.Duration
	expiry      int64
}

// read takes the reports on the charges of op.
func (p *replay) read(a *answer, op *remote.Op) {
	charges := p.request.Charges[:0]
	charges = append(charges, op.Charges...)
	p.request = op.Request
	p.request.Charges = charges
	if missing := len(charges) - len(p.counters); missing > 0 {
		p.counters = append(p.counters, make([]counter, missing)...)
	}
	grantsReadUpTo := -1
	for i := range charges {
		switch c, k := &charges[i], &p.counters[i]; c.Kind {
		case ledger.Window:
			k.log = count.LogOf(a.next(), c.Window)
			k.reset, k.wait, k.expiry = a.nextMicroseconds(), a.nextMicroseconds(), a.next()
			c.Amount = max(c.Amount, 0) // a report comes after taking back
		case ledger.Hold:
			k.holds.Set(a.next(), c.Window)
			k.expiry = a.next()
			c.Amount, c.Required = max(c.Amount, 0), false
		case ledger.Quota:
			k.readPeriod(a, c, op.Adjust)
			grantsReadUpTo = i + ledger.Attached(charges[i:])
			for j := i + 1; j <= grantsReadUpTo; j++ {
				if charges[j].Kind == ledger.Grant {
					p.counters[j].spent = a.next()
				}
			}
		case ledger.Grant:
			if i > grantsReadUpTo {
				k.spent = a.next()
			}
		}
	}
}

// readPeriod takes the report on a quota. For a charge that is the stored period,
// and for an adjustment the one that it went to, which c is made to name.
func (k *counter) readPeriod(a *answer, c *ledger.Charge, adjust bool) {
	r := count.Record{Start: c.Start, End: c.End, Used: a.next()}
	if r.Used < 0 {
		r = count.Record{Start: a.next(), End: a.next(), Used: a.next(), Overage: a.next(), Granted: a.next(), Waived: a.next(), OverageFrom: a.next()}
	}
	switch k.quota = r.Quota(); {
	case adjust && k.quota.Empty():
		c.Amount = 0
	case adjust:
		c.Start, c.End = r.Start, r.End
	}
}

// run fills in the counts of the next call.
func (p *replay) run(op *remote.Op) {
	if p.request.Counts = op.Counts; op.Adjust {
		count.Adjust(p, &p.request, 0)
	} else {
		count.Charge(p, &p.request, 0)
	}
	for i := range op.Counts {
		n, k := &op.Counts[i], &p.counters[i]
		if n.Expiry != 0 {
			n.Expiry = k.expiry
		}
		if op.Charges[i].Kind == ledger.Window {
			if n.Reset = k.reset; n.Refused {
				n.Reset = k.wait
			}
		}
	}
}

func (p *replay) counter(c *ledger.Charge) *counter {
	i := 0
	for c != &p.request.Charges[i] {
		i++
	}
	return &p.counters[i]
}

func (p *replay) Log(_ *ledger.Request, c *ledger.Charge, _ bool) *count.Log {
	return &p.counter(c).log
}

func (p *replay) Open(_ *ledger.Request, c *ledger.Charge, _ bool) *count.Quota {
	return &p.counter(c).quota
}

func (p *replay) Closed(_ *ledger.Request, _ *ledger.Charge, _ int64, create bool) *count.Quota {
	if !create {
		return nil
	}
	return &p.closed
}

func (p *replay) Holds(_ *ledger.Request, c *ledger.Charge, _ bool) *count.Holds {
	return &p.counter(c).holds
}

func (p *replay) Spent(_ *ledger.Request, c *ledger.Charge, _ bool) *int64 {
	return &p.counter(c).spent
}
