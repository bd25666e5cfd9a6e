package planlimit

import (
	"context"
	"errors"
	"iter"
	"math"
	"time"

	"github.com/planlimit/planlimit/ledger"
)

// StatementGrace is how long after its end a period still takes the refunds and
// settled costs of requests that it admitted.
const StatementGrace = time.Hour

func isFinal(end, now int64) bool { return now >= end+ceilSeconds(StatementGrace) }

// A Statement is what one account used of one quota in one period.
type Statement struct {
	Account   string
	Limit     string
	KeyDigest [16]byte // for a per-key quota, as [Caller.KeyDigest]; otherwise zeros

	Start, End time.Time
	Used       int64 // overage included
	Overage    int64

	// Final is set from [StatementGrace] after End. The figures then change only
	// by what a store has had to hold back through an outage.
	Final bool
}

// A StatementQuery selects statements. Its zero value selects all.
type StatementQuery struct {
	Account string
	Limit   string // such as "month"

	// A period is selected by its end: EndsAfter < End <= EndsBy, so January is
	// 1 January and 1 February, and consecutive queries give each period once,
	// whatever the accounts' billing anchors. A zero time leaves that side open.
	EndsAfter, EndsBy time.Time
}

// Statements yields the open and kept periods that q selects, each once and in
// no particular order. It reads the store in pages and holds no lock or cursor
// while the caller works. After an error it stops, and the run is incomplete.
func (l *Limiter) Statements(ctx context.Context, q StatementQuery) iter.Seq2[Statement, error] {
	return func(yield func(Statement, error) bool) {
		query, err := l.periodQuery(q)
		if err != nil {
			yield(Statement{}, err)
			return
		}
		for p, err := range l.store.Periods(ctx, query) {
			if err != nil {
				yield(Statement{}, storeError(err))
				return
			}
			s := Statement{
				Account: p.Account, Limit: p.Name, KeyDigest: p.Key,
				Start: time.Unix(p.Start, 0).In(l.zone), End: time.Unix(p.End, 0).In(l.zone),
				Used: p.Used, Overage: p.Overage, Final: isFinal(p.End, query.Now),
			}
			if !yield(s, nil) {
				return
			}
		}
	}
}

func (l *Limiter) periodQuery(q StatementQuery) (ledger.Query, error) {
	query := ledger.Query{
		Limiter: l.name, Account: q.Account, Name: q.Limit,
		After: q.EndsAfter.Unix(), Through: math.MaxInt64, Now: l.clock.unix(),
	}
	if !q.EndsBy.IsZero() {
		query.Through = q.EndsBy.Unix()
	}
	switch {
	case query.Through < query.After:
		return query, errors.New("planlimit: the query's EndsBy is before its EndsAfter")
	case q.Account != "":
		return query, checkAccount(q.Account)
	}
	return query, nil
}
