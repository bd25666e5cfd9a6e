package ledger

import (
	"fmt"
	"strings"
	"time"
)

// A LostError lists the changes to quotas that a store could not make before it
// was closed. Find it with errors.As in the error of any store's Close.
//
// Adding Unsent to the statements counts nothing twice. Unconfirmed is the margin
// of doubt: the statements may or may not need each of those amounts.
type LostError struct {
	Unsent      []Lost // the store has not counted these
	Unconfirmed []Lost // it may have, or may yet
}

// Lost is a change to one period. Used is the amount, which is negative for a
// refund, and for a request that was not served but may have been counted.
// Overage is left at zero, since only the store can work it out.
type Lost struct {
	Limiter string
	Period
}

// Error names every amount, since a log may be the only place that keeps them.
func (e *LostError) Error() string {
	var text strings.Builder
	fmt.Fprintf(&text, "closed with %d counts unsent and %d unconfirmed", len(e.Unsent), len(e.Unconfirmed))
	for _, l := range e.Unsent {
		fmt.Fprint(&text, "; unsent: ", l.describe())
	}
	for _, l := range e.Unconfirmed {
		fmt.Fprint(&text, "; unconfirmed: ", l.describe())
	}
	return text.String()
}

func (l *Lost) describe() string {
	whose := fmt.Sprintf("account %q", l.Account)
	if l.Limiter != "" {
		whose = fmt.Sprintf("limiter %q, %s", l.Limiter, whose)
	}
	if l.Key != (Key{}) {
		whose += fmt.Sprintf(", key %x", l.Key)
	}
	if l.Label != "" {
		whose += fmt.Sprintf(", label %q", l.Label)
	}
	return fmt.Sprintf("%s, %s until %s: %d", whose, l.Name, time.Unix(l.End, 0).UTC().Format(time.RFC3339), l.Used)
}
