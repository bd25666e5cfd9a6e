package decide

import (
	"time"

	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
	"github.com/planlimit/planlimit/ledger"
)

// A Packed is a result at rest. A handler may keep its context for any time, so what it
// could settle cannot go back to a pool, and each byte of it is work for the collector.
// A result takes over 2,000, and this 136.
type Packed struct {
	plan     *plan.Plan
	ask      *plan.Ask
	account  string
	key      ledger.Key
	anchor   time.Time
	admitted int64
	long     *[]byte // the figures, if they do not fit in short
	short    [48]byte
}

// Pack reports whether p can stand for r, and now does. It cannot while r has holds, an
// error, or anything to do with events.
func (r *Result) Pack(p *Packed) bool {
	if r.Err != nil || r.used != nil || r.tracked || r.Crossings != nil || r.Ask.HoldFor != 0 || r.Holds() {
		return false
	}
	p.plan, p.ask, p.account, p.key, p.anchor, p.admitted = r.Plan, r.Ask, r.Account, r.Key, r.Anchor, r.admitted
	b := tally.AppendFigures(make([]byte, 0, 256), r.Time-r.admitted, int64(r.StoreTime), tally.Flag(r.settled), int64(r.Cause), int64(r.line), int64(r.Wait))
	if b = r.Tally.Pack(b); r.Plan.Shared != nil {
		b = r.Shared.Pack(b)
	}
	if p.long = nil; copy(p.short[:], b) < len(b) {
		p.long = new(append([]byte(nil), b...))
	}
	return true
}

// Unpack makes r, which has been reset, the result that p stands for.
func (r *Result) Unpack(p *Packed) {
	b := p.short[:]
	if p.long != nil {
		b = *p.long
	}
	f, b := tally.ReadFigures(b)
	r.Start(p.plan, p.account, p.admitted)
	r.Ask, r.Key, r.Anchor, r.Time, r.StoreTime, r.settled = p.ask, p.key, p.anchor, p.admitted+f[0], time.Duration(f[1]), f[2] != 0
	r.Outcome = Outcome{Cause: Cause(f[3]), Counted: true, line: int(f[4]), Wait: time.Duration(f[5])}
	if b = r.engine.Unpack(&r.Tally, b, p.plan.Limits, p.anchor); p.plan.Shared != nil {
		r.Shared.Start(sharedAccount, p.admitted)
		r.engine.Unpack(&r.Shared, b, p.plan.Shared, time.Time{})
	}
	r.summarize()
}
