package planlimit

import (
	"math"
	"time"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/ledger"
)

// A Decision is the outcome of one request.
type Decision struct {
	// Limiter is the name from [WithName], after "shadow:" for a shadow limiter.
	Limiter string

	// Allowed says whether the request is served. Code says why it is refused, or
	// in [WithShadow] mode why it would be, and is otherwise empty.
	Allowed bool
	Code    Code

	// Limit names the limit that refused or, for an admitted request, the one
	// that is nearest to refusing. It is empty if there is none.
	Limit string

	// RetryAfter is the wait until a refused request would fit, and zero if
	// waiting cannot help.
	RetryAfter time.Duration

	// Err is the cause of a refusal that no limit made. Canceled is set if that
	// cause is the end of the request's own context, which is not an outage.
	Err      error
	Canceled bool

	// Caller is zero unless it was identified and valid. Its Key is blank, but
	// [Caller.KeyDigest] and the limiter's methods still know it.
	Caller Caller

	Cost     int64   // what the request counts against quotas, if admitted
	Overage  int64   // the part of Cost that is overage
	Warning  bool    // a quota has reached the warning threshold
	MaxBatch int     // the caller's batch size, overrides applied
	Usage    []Usage // of each limit that applied, this request included

	StoreTime time.Duration // spent waiting for the store; set for observers

	receipt *receipt // what Settle changes
	shadows *receipt // where Settle looks for shadow limiters
}

// Usage is where a caller stands against one limit.
type Usage struct {
	Limit  string        // the limit's name
	PerKey bool          // the figures are for the caller's key alone
	Window time.Duration // of a rolling limit; zero for a quota

	// Max is the included amount, overrides applied, and MaxOverage how much
	// more is served. Either may be Unlimited.
	Max, MaxOverage int64

	Used      int64 // overage included
	Overage   int64
	Remaining int64 // of Max; Unlimited if Max is

	// Start and Reset bound a quota's open period. For a rolling limit Start is
	// zero, and Reset is when it next gives calls back.
	Start, Reset time.Time
}

func (c *call) decision() (d Decision) {
	d.Limiter, d.Allowed, d.RetryAfter, d.StoreTime = c.name, c.served(), c.wait, c.storeTime
	d.Err, d.Canceled = c.err, c.reason == canceled
	if c.reason != nil {
		d.Code = c.reason.code
	}
	if c.plan != nil {
		c.copyCaller(&d.Caller)
		d.MaxBatch = c.maxBatch()
	}
	if c.counted {
		d.Cost, d.Warning, d.Usage = c.cost, c.warning, c.usage()
		for i := range c.limits {
			d.Overage = max(d.Overage, c.req.Counts[i].NewOverage)
		}
		if l := c.decisiveLimit(); l != nil {
			d.Limit = l.name
		}
	}
	return d
}

// copyCaller copies c's caller, with the digest in place of the key.
func (c *call) copyCaller(to *Caller) {
	if c.req.Key == (ledger.Key{}) {
		c.req.Key = c.caller.keyDigest()
	}
	*to = c.caller
	to.Key, to.digest = "", c.req.Key
}

func (c *call) maxBatch() int {
	if o := c.caller.override(batchName, c.now); o != nil {
		return int(min(o.Max, math.MaxInt))
	}
	return c.plan.maxBatch
}

func (c *call) usage() []Usage {
	usage := make([]Usage, len(c.limits))
	for i := range usage {
		s := c.standing(i)
		s.describe(&usage[i], c.zone)
	}
	return usage
}

// A standing is a Usage in few bytes.
type standing struct {
	limit              *limit
	max, used, overage int64
	start              int64 // of a quota's period, in Unix seconds
	reset              int64 // in Unix nanoseconds
}

func (c *call) standing(i int) standing {
	n := &c.req.Counts[i]
	return standing{c.limits[i], c.req.Charges[i].Max, n.Used, n.Overage, n.Start, c.resetAt(i)}
}

// end returns the end of a quota's period in Unix seconds, and otherwise zero.
func (s *standing) end() int64 {
	if !isQuota(s.limit) {
		return 0
	}
	return s.reset / int64(time.Second)
}

func (s *standing) describe(u *Usage, zone *time.Location) {
	l := s.limit
	u.Limit, u.PerKey, u.Window = l.name, l.perKey, l.window
	u.Max, u.MaxOverage, u.Used, u.Overage = s.max, l.maxOverage, s.used, s.overage
	u.Remaining = count.Room(s.max, &ledger.Count{Used: s.used, Overage: s.overage})
	u.Reset = time.Unix(0, s.reset).In(zone)
	if isQuota(l) {
		u.Start = time.Unix(s.start, 0).In(zone)
	}
}
