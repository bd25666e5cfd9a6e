package tally

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/planlimit/planlimit/internal/calendar"
	"github.com/planlimit/planlimit/internal/memory"
	"github.com/planlimit/planlimit/ledger"
)

// A Backend is the part of planlimit.Store that counts.
type Backend interface {
	Charge(ctx context.Context, r *ledger.Request) (admitted bool, err error)
	Adjust(ctx context.Context, r *ledger.Request) error
}

// A Store takes tallies to a limiter's store.
type Store struct {
	Backend  Backend
	Memory   *memory.Store // the backend, if it is in process and so needs no timeout
	Timeout  time.Duration
	Timed    bool // StoreTime is wanted even of Memory
	Clock    calendar.Clock
	Calendar calendar.Calendar

	adjustments sync.Pool
}

// Charge has the store decide t, which was made at the given monotonic time.
func (s *Store) Charge(ctx context.Context, t *Tally, began int64) (admitted bool, err error) {
	if len(t.Charges) == 0 {
		return true, nil
	}
	if s.Memory == nil {
		ctx, cancel := s.WithTimeout(ctx)
		defer cancel()
		admitted, err = s.Backend.Charge(ctx, &t.Request)
	} else if admitted, err = s.Memory.Charge(&t.Request, began); err == nil && !s.Timed {
		return admitted, nil
	}
	// Waits count from the store's answer, so that obeying them works.
	now, monotonic := s.Clock.Read()
	t.Time, t.StoreTime = now, t.StoreTime+time.Duration(monotonic-began)
	return admitted, Error(err)
}

// Adjust has the store apply t whatever the limits say. The end of ctx does not
// stop it, so that a client gains nothing by hanging up.
func (s *Store) Adjust(ctx context.Context, t *Tally) error { return s.adjustWithin(ctx, t, s.Timeout) }

func (s *Store) adjustWithin(ctx context.Context, t *Tally, timeout time.Duration) error {
	switch {
	case len(t.Charges) == 0:
	case s.Memory != nil:
		s.Memory.Adjust(&t.Request)
	default:
		ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), timeout, ledger.ErrTimeout)
		defer cancel()
		return Error(s.Backend.Adjust(ctx, &t.Request))
	}
	return nil
}

// SetMonth gives c the month that holds now, by the anchor unless that is zero.
func (s *Store) SetMonth(c *ledger.Charge, anchor time.Time, now int64) {
	today := s.Calendar.At(now)
	month := today.Month
	if c.Anchor = 0; !anchor.IsZero() {
		month, c.Anchor = s.Calendar.MonthFrom(anchor, today, now)
	}
	c.Start, c.End = month.Start, month.End
}

// WithTimeout returns ctx, ended by the store timeout.
func (s *Store) WithTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, s.Timeout, ledger.ErrTimeout)
}

// Error marks an error, unless it is nil, as the store's.
func Error(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("planlimit: store: %w", err)
}
