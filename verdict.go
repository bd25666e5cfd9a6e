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
	return count.Left(c, n)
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

// A summary picks out the counts that a response shows, once a call is counted.
// Each index is -1 if there is no such limit.
type summary struct {
	// decisive is the limit that refused, or else the one that is nearest to
	// refusing: that with the fewest remaining, then the latest reset.
	decisive int

	day, month pick // of the finite quotas, those with the least left
	warning    bool // a quota has reached the warning threshold
}

type pick struct {
	i    int
	left int64
}

// summarize fills in the summary's quotas and warning, and returns the index of
// the limit that is nearest to refusing.
func (c *call) summarize() int {
	none := pick{-1, Unlimited}
	tightest := none
	c.day, c.month, c.warning = none, none, false
	charges := c.req.Charges
	counts, limits := c.req.Counts[:len(charges)], c.limits[:len(charges)]
	for i := range charges {
		charge, n := &charges[i], &counts[i]
		if charge.Max == Unlimited {
			continue
		}
		if kind := limits[i].kind; kind != rolling {
			shown := &c.month
			if kind == daily {
				shown = &c.day
			}
			if left := count.Room(charge.Max, n); left < shown.left {
				*shown = pick{i, left}
			}
			c.warning = c.warning || c.warns(charge.Max, n.Used-n.Overage)
		}
		if charge.MaxOverage == Unlimited {
			continue
		}
		if left := remaining(charge, n); left < tightest.left || left == tightest.left && c.resetAt(i) > c.resetAt(tightest.i) {
			tightest = pick{i, left}
		}
	}
	return tightest.i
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
		c.failStore(ctx, storeError(errors.New("it refused a request but none of its charges")))
		return
	}
	c.counted, c.decisive, c.reason = true, worst, limitReasons[c.limits[worst].kind]
	c.wait = max(1, time.Duration(c.resetAt(worst)-c.now))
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

// failStore refuses a call that the store did not decide. err is from storeError.
func (c *call) failStore(ctx context.Context, err error) {
	c.reason, c.err, c.wait = storeFailed, err, storeFailedWait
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
