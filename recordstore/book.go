package recordstore

import (
	"cmp"
	"slices"
	"time"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

// An account's own record takes the logs of its first keys, so that a usual decision
// needs no other. Longer windows would keep their places for too long.
const (
	inlineLogs   = 3
	inlineWindow = time.Hour
)

// A book is the [count.Book] of one job. It decodes records as the rule asks for
// them, and so knows afterwards which ones the outcome depends on.
type book struct {
	job   *remote.Job
	value func(Key) string
	rows  []*row // the account's own first
	err   error  // of a record that is malformed
}

func newBook(job *remote.Job, value func(Key) string) *book {
	b := &book{job: job, value: value}
	b.row("")
	return b
}

func (b *book) row(part string) *row {
	if i := slices.IndexFunc(b.rows, func(r *row) bool { return r.Part == part }); i >= 0 {
		return b.rows[i]
	}
	r := &row{Key: Key{b.job.Limiter, b.job.Account, part}}
	b.rows, b.err = append(b.rows, r), cmp.Or(b.err, r.load(b.value(r.Key)))
	return r
}

// Log implements [count.Book].
func (b *book) Log(r *ledger.Request, c *ledger.Charge, create bool) *count.Log {
	id, own := count.IDOf(r, c), b.rows[0]
	log := own.logs.find(id, false)
	if log == nil {
		home := b.row(openPart(id))
		if home.logs.find(id, false) == nil && id.Label == "" && c.Window <= inlineWindow && len(own.logs) < inlineLogs {
			home = own
		}
		if log = home.logs.find(id, create); log == nil {
			return nil
		}
	}
	return &log.Log
}

// Open implements [count.Book].
func (b *book) Open(r *ledger.Request, c *ledger.Charge, create bool) *count.Quota {
	id := count.IDOf(r, c)
	return b.row(openPart(id)).quotas.find(id, create)
}

// Closed implements [count.Book].
func (b *book) Closed(r *ledger.Request, c *ledger.Charge, end int64, create bool) *count.Quota {
	id := count.IDOf(r, c)
	return b.row(closedPart(id, end)).quotas.find(id, create)
}

// Holds implements [count.Book].
func (b *book) Holds(r *ledger.Request, c *ledger.Charge, create bool) *count.Holds {
	id := count.IDOf(r, c)
	return b.row(openPart(id)).holds.find(id, create)
}

// Spent implements [count.Book].
func (b *book) Spent(r *ledger.Request, c *ledger.Charge, _ bool) *int64 {
	return &b.row(grantPart(count.IDOf(r, c))).spent
}

// apply runs the job's ops at the database's time, and returns the steps that make
// their outcome true. A malformed record becomes the job's error.
func (b *book) apply(server time.Time) []Step {
	now, grace, wrote, clocks := server, time.Duration(0), false, remote.Clocks{}
	for _, op := range b.job.Ops {
		now, grace, op.Admitted, op.Err = server, 0, false, nil
		if op.Clock != nil {
			now = clocks.Now(op.Clock)
			grace = max(0, server.Sub(now)) + remote.SandboxGrace
		}
		switch {
		case op.Clock == nil && count.Skewed(b, &op.Request, op.Adjust, server.Unix()):
			op.Err = remote.ErrSkew
		case op.Adjust:
			count.Adjust(b, &op.Request, now.UnixNano())
		default:
			op.Admitted = count.Charge(b, &op.Request, now.UnixNano())
		}
		wrote = wrote || op.Err == nil && (op.Adjust || op.Admitted) && op.Writes()
	}
	if now.After(server) {
		now = server // a record may hold counters that another clock has written
	}

	steps := make([]Step, len(b.rows))
	for i, r := range b.rows {
		steps[i] = Step{Record: Record{Key: r.Key}, Old: r.stored}
	}
	// What has merely expired is not worth a write.
	if b.job.Err = b.err; b.err == nil && (wrote || slices.ContainsFunc(b.rows, (*row).pulledBack)) {
		b.encode(steps, now, grace)
		// An adjustment that is repeated may find nothing to change. A write makes sure
		// that what it has found is durable: see [Batch.MayShowEarly].
		steps[0].Write = steps[0].Write || steps[0].Old != "" && wrote
	}
	return steps
}

// encode makes steps write the records that have changed.
func (b *book) encode(steps []Step, now time.Time, grace time.Duration) {
	for i, r := range b.rows {
		s := &steps[i]
		s.Value, s.Expires = r.encode(now)
		s.Write = s.Value != s.Old
		// Whole minutes seldom change, which spares an index on them.
		s.Expires = ((max(s.Expires, now.Unix())+int64(grace/time.Second))/60 + 1) * 60
		steps[0].Write = steps[0].Write || s.Write
	}
	steps[0].Value = cmp.Or(steps[0].Value, noCounters)
}
