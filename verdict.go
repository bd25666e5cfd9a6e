package planlimit

import (
	"context"
	"errors"
	"time"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/ledger"
)

// ceiling returns the most that a limit ever admits, overage included.
func ceiling(c *ledger.Charge) int64 {
	if c.Max == Unlimited || c.MaxOverage == Unlimited {
		return Unlimited
	}
	return c.Max + c.MaxOverage
}

// remaining returns how much more a limit with a finite ceiling admits.
func remaining(c *ledger.Charge, n *ledger.Count) int64 {
	return count.Room(c.Max, n.Used, n.Overage) + max(0, c.MaxOverage-n.Overage)
}

// beyondPlan returns the index of a limit that could not admit the call even
// with nothing used, or -1.
func (c *call) beyondPlan() int {
	for i, l := range c.limits {
		if most := ceiling(&c.req.Charges[i]); most == 0 || most < l.amount(c.cost) {
			return i
		}
	}
	return -1
}

// resetAt returns when limit i next gives calls back or, if it refused, when
// the call would fit, in Unix nanoseconds.
func (c *call) resetAt(i int) int64 {
	n := &c.req.Counts[i]
	if c.limits[i].kind == rolling {
		return c.now + int64(n.Reset)
	}
	return n.End * int64(time.Second)
}

// tightest returns the index of the limit that is nearest to refusing: the one
// with the fewest remaining, then the latest reset. It is -1 if none can refuse.
func (c *call) tightest() int {
	best, fewest := -1, Unlimited
	charges := c.req.Charges
	counts := c.req.Counts[:len(charges)]
	for i := range charges {
		if ceiling(&charges[i]) == Unlimited {
			continue
		}
		if left := remaining(&charges[i], &counts[i]); left < fewest || left == fewest && c.resetAt(i) > c.resetAt(best) {
			best, fewest = i, left
		}
	}
	return best
}

func (c *call) decisiveLimit() *limit {
	if c.decisive < 0 {
		return nil
	}
	return c.limits[c.decisive]
}

// refuse blames the limit with the longest wait, and of equals the one with the
// longer period.
func (c *call) refuse(ctx context.Context) {
	worst := -1
	for i, l := range c.limits {
		if c.req.Counts[i].Refused && (worst < 0 || c.resetAt(i) > c.resetAt(worst) ||
			c.resetAt(i) == c.resetAt(worst) && l.kind > c.limits[worst].kind) {
			worst = i
		}
	}
	if worst < 0 {
		c.failStore(ctx, errors.New("it refused a request but none of its charges"))
		return
	}
	c.counted, c.decisive, c.reason = true, worst, limitReasons[c.limits[worst].kind]
	c.wait = max(1, time.Duration(c.resetAt(worst)-c.now))
}

// warning reports whether any quota has reached the warning threshold.
func (c *call) warning() bool {
	for i, l := range c.limits {
		if n := &c.req.Counts[i]; l.kind != rolling && c.warns(c.req.Charges[i].Max, n.Used-n.Overage) {
			return true
		}
	}
	return false
}

// warns reports whether used reaches the threshold of a quota. One that
// includes nothing is pay as you go, and has no threshold.
func (l *Limiter) warns(included, used int64) bool {
	return included > 0 && included != Unlimited && used*100 >= included*l.warnPercent
}

// fail refuses a call whose caller or input is no good.
func (c *call) fail(err error) {
	c.err = err
	if guarded, ok := errors.AsType[guardError](err); ok {
		c.reason, c.wait = limitReasons[rolling], guarded.wait
		return
	}
	switch {
	case errors.Is(err, ErrMissingKey):
		c.reason = missingKey
	case errors.Is(err, ErrInvalidKey):
		c.reason = invalidKey
	default:
		c.reason = internalError
	}
}

const storeFailedWait = time.Second

// failStore refuses a call that the store did not decide.
func (c *call) failStore(ctx context.Context, err error) {
	c.reason, c.err, c.wait = storeFailed, storeError(err), storeFailedWait
	if ctx.Err() != nil {
		c.hangUp(ctx)
	}
}

// hangUp refuses a call whose client has gone. That is nobody's fault, but it
// needs an answer all the same, since writing nothing would send a 200.
func (c *call) hangUp(ctx context.Context) {
	c.reason, c.err, c.wait = canceled, ctx.Err(), storeFailedWait
}

// served reports whether the call goes on to its handler.
func (c *call) served() bool {
	return c.reason == nil || c.shadow && !c.unidentified
}
