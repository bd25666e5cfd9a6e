package decide

import (
	"time"

	"github.com/planlimit/planlimit/internal/figures"
	"github.com/planlimit/planlimit/internal/plan"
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
	long     *figures.Bytes // the figures, if they do not fit in short
	short    [48]byte
}

// The figures of a result. The last is its cause.
const (
	answered figures.ID = iota + 1
	storeTime
	settled
	line
	wait
)

// Pack reports whether p can stand for r, and now does. It cannot while r has holds, an
// error, or anything to do with events.
func (r *Result) Pack(p *Packed) bool {
	if r.Err != nil || r.used != nil || r.tracked || r.Crossings != nil || r.Ask.HoldFor != 0 || r.holds {
		return false
	}
	p.plan, p.ask, p.account, p.key, p.anchor, p.admitted = r.Plan, r.Ask, r.Account, r.Key, r.Anchor, r.admitted
	b := make(figures.Bytes, 0, 256).Add(answered, r.Time-r.admitted).Add(storeTime, int64(r.StoreTime)).
		Flag(settled, r.settled).Add(line, int64(r.line)).Add(wait, int64(r.Wait)).Last(int(r.Cause))
	if b = r.Tally.Pack(b); r.Plan.Shared != nil {
		b = r.Shared.Pack(b)
	}
	if p.long = nil; copy(p.short[:], b) < len(b) {
		p.long = new(append(figures.Bytes(nil), b...))
	}
	return true
}

// Unpack makes r, which has been reset, the result that p stands for.
func (r *Result) Unpack(p *Packed) {
	b := figures.Bytes(p.short[:])
	if p.long != nil {
		b = *p.long
	}
	var f figures.Set
	cause, b := f.Read(b)
	r.Start(p.plan, p.account, p.anchor, p.admitted)
	r.Ask, r.Key = p.ask, p.key
	r.Time, r.StoreTime, r.settled = p.admitted+f[answered], time.Duration(f[storeTime]), f[settled] != 0
	if b = r.engine.Unpack(&r.Tally, b, p.plan.Limits, p.anchor); p.plan.Shared != nil {
		r.Shared.Start(sharedAccount, p.admitted)
		r.engine.Unpack(&r.Shared, b, p.plan.Shared, time.Time{})
	}
	r.Counted = true
	if r.summarize(); Cause(cause) != None {
		r.refuse(Cause(cause), int(f[line]), time.Duration(f[wait]))
	}
}
