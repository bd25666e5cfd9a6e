package planlimit

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
	"github.com/planlimit/planlimit/ledger"
)

// StatementGrace is how long after its end a period still takes the refunds and
// settled costs of requests that it admitted.
const StatementGrace = time.Hour

// A Statement is what one account used of one quota in one period.
type Statement struct {
	Account   string
	Limit     string
	KeyDigest [16]byte // for a per-key quota, as [Caller.KeyDigest]; otherwise zeros
	Label     string   // for a quota marked [Limit.Per], the value

	Start, End time.Time
	Used       int64 // overage and grants included
	Overage    int64
	Granted    int64 // the part of Used that grants paid for

	// Included is the plan's amount, or the override's, when the period was last charged.
	// It may be Unlimited, and is -1 for a period that was stored without it.
	Included int64

	// Final is set from [StatementGrace] after End. The figures then change only
	// by what a store has had to keep back through an outage.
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
//
// A Limit that is no quota of any plan, and that no stored period has, is an error, so
// that a misspelt name cannot pass for a month without usage.
func (l *Limiter) Statements(ctx context.Context, q StatementQuery) iter.Seq2[Statement, error] {
	return func(yield func(Statement, error) bool) {
		query, err := l.periodQuery(q)
		if err == nil && q.Limit != "" {
			err = l.checkQuotaName(ctx, query)
		}
		if err != nil {
			yield(Statement{}, err)
			return
		}
		for p, err := range l.store.Periods(ctx, query) {
			if err != nil {
				yield(Statement{}, tally.Error(err))
				return
			}
			s := Statement{
				Account: p.Account, Limit: p.Name, KeyDigest: p.Key, Label: p.Label,
				Start: time.Unix(p.Start, 0).In(l.zone), End: time.Unix(p.End, 0).In(l.zone),
				Used: p.Used, Overage: p.Overage, Granted: p.Granted, Included: p.Max, Final: tally.IsFinal(p.End, query.Now),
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
		After: q.EndsAfter.Unix(), Through: math.MaxInt64, Now: l.engine.Clock.Unix(),
	}
	if !q.EndsBy.IsZero() {
		query.Through = q.EndsBy.Unix()
	}
	switch {
	case query.Through < query.After:
		return query, errors.New("planlimit: the query's EndsBy is before its EndsAfter")
	case q.Account != "":
		return query, plan.CheckAccount(q.Account)
	}
	return query, nil
}

func (l *Limiter) checkQuotaName(ctx context.Context, q ledger.Query) error {
	quotas := l.table.Load().Quotas()
	if slices.Contains(quotas, q.Name) {
		return nil
	}
	for _, err := range l.store.Periods(ctx, ledger.Query{Limiter: l.name, Name: q.Name, After: math.MinInt64, Through: math.MaxInt64, Now: q.Now}) {
		return tally.Error(err)
	}
	return fmt.Errorf("planlimit: no plan or stored period has a quota named %.64q: the quotas are %s", q.Name, strings.Join(quotas, ", "))
}

// CopyTo copies this limiter's periods and spent grants to a store of any kind, in flat
// memory. Rolling limits and holds stay behind. If progress is given, it is called now
// and then with the number of periods and grants copied so far.
//
// It only ever raises a count in store to the one here, so it is safe to repeat: run it
// before the switch, and again straight after it.
func (l *Limiter) CopyTo(ctx context.Context, store Store, progress ...func(copied int)) error {
	if store == nil {
		return errors.New("planlimit: the store to copy to is nil")
	}
	now := l.engine.Clock.Unix()
	periods := l.store.Periods(ctx, ledger.Query{Limiter: l.name, After: math.MinInt64, Through: math.MaxInt64, Now: now, Grants: true})
	return tally.Copy(ctx, periods, store, ledger.Request{Limiter: l.name, Now: now, Clock: l.clock}, func(copied int) {
		for _, f := range progress {
			f(copied)
		}
	})
}
