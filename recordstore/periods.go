package recordstore

import (
	"context"
	"iter"
	"math"
	"slices"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/ledger"
)

const pageSize = 500

// pages yields the records of a limiter or, if p.From names one, of an account.
func (b *backend) pages(ctx context.Context, p Page) iter.Seq2[[]Record, error] {
	return func(yield func([]Record, error) bool) {
		p.Size, p.OneLimiter, p.OneAccount = pageSize, true, p.From.Account != ""
		for {
			records, err := b.db.List(ctx, p)
			records = slices.DeleteFunc(records, func(r Record) bool {
				return r.Limiter != p.From.Limiter || p.OneAccount && r.Account != p.From.Account
			})
			if !yield(records, err) || err != nil || len(records) < p.Size {
				return
			}
			p.From = records[len(records)-1].next()
		}
	}
}

// Periods implements planlimit.Store.
func (s *Store) Periods(ctx context.Context, q ledger.Query) iter.Seq2[ledger.Period, error] {
	page := Page{From: Key{q.Limiter, q.Account, ""}, Skip: []Span{
		{closedPrefix, closedFrom(q.After)},
		{closedFrom(min(q.Through, math.MaxInt64-1) + 1), afterClosed},
	}}
	return func(yield func(ledger.Period, error) bool) {
		l := listing{Query: q, open: map[count.ID]int64{}}
		for records, err := range s.backend.pages(ctx, page) {
			var periods []ledger.Period
			for i := 0; i < len(records) && err == nil; i++ {
				periods, err = l.appendPeriods(periods, &records[i])
			}
			if err != nil {
				yield(ledger.Period{}, err)
				return
			}
			for _, p := range periods {
				if !yield(p, nil) {
					return
				}
			}
		}
	}
}

// A listing picks periods from records. One that closes between two pages moves to
// a later record of the same account. So it cannot be missed, but may be met again.
type listing struct {
	ledger.Query
	account string
	open    map[count.ID]int64 // the starts of the account's open periods that were listed
}

func (l *listing) appendPeriods(periods []ledger.Period, record *Record) ([]ledger.Period, error) {
	if record.Account == "" {
		return periods, nil
	}
	if record.Account != l.account {
		l.account = record.Account
		clear(l.open)
	}
	r := row{Key: record.Key}
	if err := r.load(record.Value); err != nil {
		return nil, err
	}
	if grant := (ledger.Period{Account: r.Account, Label: r.label(), Used: r.spent, Grant: true}); l.Selects(&grant) {
		periods = append(periods, grant)
	}
	for _, q := range r.quotas {
		p := q.counter.Record().Period(r.Account, q.id)
		if start, listed := l.open[q.id]; listed && start == p.Start || !l.Selects(&p) {
			continue
		}
		if periods = append(periods, p); r.Part < closedPrefix {
			l.open[q.id] = p.Start
		}
	}
	return periods, nil
}
