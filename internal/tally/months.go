package tally

import (
	"context"
	"errors"
	"time"

	"github.com/planlimit/planlimit/internal/calendar"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/ledger"
)

// unread reports whether line i may be one that the request did not name, whose month
// is a guess from the calendar.
func (t *Tally) unread(i int) bool {
	l := t.Limits[i]
	return l.Kind == plan.Monthly && l.Meter != "" && t.Counts[i].Used+t.Charges[i].Amount+t.Charges[i+1].Amount == 0
}

func (t *Tally) hasUnreadMonth() bool {
	for i := range t.Lines() {
		if t.unread(i) {
			return true
		}
	}
	return false
}

// findMonths asks the store for the bounds of t's months and, for change, of the open
// ones. A new subscription may have moved either since the request was admitted.
func (s *Store) findMonths(ctx context.Context, t *Tally, change *adjustment, anchor time.Time) error {
	own, open := s.newAdjustment(t), s.newAdjustment(t)
	defer s.adjustments.Put(own)
	defer s.adjustments.Put(open)
	for i, l := range t.Lines() {
		if l.Kind == plan.Monthly {
			own.add(t, i, 0)
			s.SetMonth(open.add(t, i, 0), anchor, open.Now)
		}
	}
	change.open = map[int]calendar.Span{}
	for j, i := range open.from {
		change.open[i] = calendar.Span{Start: max(open.Charges[j].Start, t.Counts[i].End), End: open.Charges[j].End}
	}
	if err := s.Adjust(ctx, &own.Tally); errors.Is(err, ledger.ErrPending) {
		return nil // the change had better go by the calendar than be lost
	} else if err != nil {
		return err
	}
	_, monotonic := s.Clock.Read()
	if _, err := s.Charge(context.WithoutCancel(ctx), &open.Tally, monotonic); err != nil {
		return err
	}
	for j, i := range open.from {
		n, now := &t.Counts[i], calendar.Span{Start: open.Counts[j].Start, End: open.Counts[j].End}
		change.open[i], n.End = now, own.Counts[j].End
		if t.unread(i) && own.Counts[j].Used == 0 && n.End != now.Start {
			n.Start, n.End = now.Start, now.End // else it might overlap a stored month
		}
	}
	return nil
}
