package decide

import (
	"bytes"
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
	long     *[]byte // the figures, if they do not fit in short
	short    [48]byte
}

// The figures of a result. The last is its cause.
const (
	answered figures.ID = iota + 1
	sharedAnswered
	storeTime
	settled
	line
	wait
)

// Pack reports whether p can stand for r, and now does. It cannot while r has holds, an
// error, anything to do with events, or dozens of lines. Nor can it for a job, whose ticket
// is no limit of its plan.
func (r *Result) Pack(p *Packed) bool {
	if r.Err != nil || r.used != nil || r.tracked || r.Crossings != nil || r.Ask.HoldFor != 0 || r.holds {
		return false
	}
	w := &r.packer
	w.Reset()
	w.Add(answered, r.Time-r.admitted)
	if r.Plan.Shared != nil {
		w.Add(sharedAnswered, r.Shared.Time-r.admitted)
	}
	w.Add(storeTime, int64(r.StoreTime))
	w.Flag(settled, r.settled)
	w.Add(line, int64(r.line))
	w.Add(wait, int64(r.Wait))
	w.Last(int(r.Cause))
	r.Tally.Pack(w)
	if r.Plan.Shared != nil {
		r.Shared.Pack(w)
	}
	b := w.Bytes()
	if b == nil {
		return false
	}
	p.plan, p.ask, p.account, p.key, p.anchor, p.admitted = r.Plan, r.Ask, r.Account, r.Key, r.Anchor, r.admitted
	if p.long = nil; copy(p.short[:], b) < len(b) {
		p.long = new(bytes.Clone(b))
	}
	return true
}

// Unpack makes r, which has been reset, the result that p stands for.
func (r *Result) Unpack(p *Packed) {
	b := p.short[:]
	if p.long != nil {
		b = *p.long
	}
	var f figures.Set
	cause, b := f.Read(b)
	r.Start(p.plan, p.account, p.anchor, p.admitted)
	r.Ask, r.Key = p.ask, p.key
	r.Time, r.StoreTime, r.settled = p.admitted+f[answered], time.Duration(f[storeTime]), f[settled] != 0
	b = r.engine.Unpack(&r.Tally, b, p.plan.Limits, p.anchor)
	if p.plan.Shared != nil {
		r.Shared.Start(sharedAccount, p.admitted)
		r.Shared.Time += f[sharedAnswered]
		r.engine.Unpack(&r.Shared, b, p.plan.Shared, time.Time{})
	}
	r.Counted = true
	r.summarize()
	if Cause(cause) != None {
		r.refuse(Cause(cause), int(f[line]), time.Duration(f[wait]))
	}
}
