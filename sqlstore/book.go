package sqlstore

import (
	"slices"
	"time"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

// inlineLogs is how many logs an account's own row takes before keys get rows of
// their own.
const inlineLogs = 3

// A book is the rows that one job needs, and their [count.Book].
type book struct {
	count.Book
	job  *remote.Job
	rows []*row // the account's own first
	err  error  // of a row that is malformed
}

func newBook(job *remote.Job) *book {
	b := &book{job: job}
	b.row("")
	return b
}

func (b *book) own() *row { return b.rows[0] }

// addRows returns the rows that the job needs besides the account's own, once
// that has been loaded. Usually there are none.
func (b *book) addRows() []*row {
	for _, op := range b.job.Ops {
		for i := range op.Charges {
			c := &op.Charges[i]
			id := count.IDOf(&op.Request, c)
			if c.Kind != ledger.Window || b.own().log(id, false) == nil {
				b.rowOf(id.Key)
			}
			if op.Adjust && c.Kind != ledger.Window {
				b.row(closedPart(id, c.End))
			}
		}
	}
	return b.rows[1:]
}

// row returns the given part. The only one that the rule asks for without its
// having been loaded is a period that is just closing, which cannot exist yet.
func (b *book) row(part string) *row {
	if i := slices.IndexFunc(b.rows, func(r *row) bool { return r.Part == part }); i >= 0 {
		return b.rows[i]
	}
	r := &row{rowKey: rowKey{b.job.Limiter, b.job.Account, part}}
	b.rows = append(b.rows, r)
	return r
}

func (b *book) rowOf(key ledger.Key) *row {
	if key == (ledger.Key{}) {
		return b.own()
	}
	return b.row(keyPart(key))
}

// Log implements [count.Book].
func (b *book) Log(r *ledger.Request, c *ledger.Charge, create bool) *count.Log {
	id, own := count.IDOf(r, c), b.own()
	if log := own.log(id, false); log != nil {
		return log
	}
	keys := b.rowOf(id.Key)
	if log := keys.log(id, false); log != nil {
		return log
	}
	if len(own.logs) < inlineLogs {
		return own.log(id, create)
	}
	return keys.log(id, create)
}

// Open implements [count.Book].
func (b *book) Open(r *ledger.Request, c *ledger.Charge, create bool) *count.Quota {
	id := count.IDOf(r, c)
	return b.rowOf(id.Key).quota(id, create)
}

// Closed implements [count.Book].
func (b *book) Closed(r *ledger.Request, c *ledger.Charge, end int64, create bool) *count.Quota {
	id := count.IDOf(r, c)
	return b.row(closedPart(id, end)).quota(id, create)
}

// apply runs the job's ops, and adds the rows that they changed to out.
func (b *book) apply(server time.Time, clocks remote.Clocks, out *changes) error {
	if b.err != nil {
		return b.err
	}
	now, grace, wrote := server, int64(0), false
	for _, op := range b.job.Ops {
		now, grace, op.Admitted, op.Err = server, 0, false, nil
		if op.Clock != nil {
			now = clocks.Now(op.Clock)
			grace = int64((max(0, server.Sub(now)) + remote.SandboxGrace) / time.Second)
		}
		switch {
		case op.Clock == nil && count.Skewed(b, &op.Request, op.Adjust, server.Unix()):
			op.Err = remote.ErrSkew
		case op.Adjust:
			count.Adjust(b, &op.Request, now.UnixNano())
		default:
			op.Admitted = count.Charge(b, &op.Request, now.UnixNano())
		}
		wrote = wrote || (op.Adjust || op.Admitted) && op.Writes()
	}
	if now.After(server) {
		now = server // a row may hold counters that another clock has written
	}
	for _, r := range b.rows {
		if !wrote && r.stored != lockOnly && !slices.ContainsFunc(r.logs, (*namedLog).pulledBack) {
			continue // what has merely expired is not worth a commit
		}
		switch encoded, expires := r.encode(now); {
		case encoded == "" && r.stored != "":
			out.removed = append(out.removed, line{rowKey: r.rowKey})
			out.counts = out.counts || r.stored != lockOnly
		case encoded != "" && encoded != r.stored:
			out.save(r.rowKey, encoded, expires+grace)
		}
	}
	return nil
}
