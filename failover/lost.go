package failover

import (
	"fmt"
	"strings"
	"time"

	"github.com/planlimit/planlimit/ledger"
)

// A LostError lists the quota usage that [Store.Close] could not hand over. Used
// is the amount, which for a refund is negative. Overage is left at zero, since
// only the store can work it out.
type LostError struct {
	Unsent      []Lost // the store has not counted these
	Unconfirmed []Lost // it may have, or may yet
}

// Lost is an amount that a limiter served.
type Lost struct {
	Limiter string
	ledger.Period
}

func (e *LostError) Error() string {
	const shown = 10
	var text strings.Builder
	fmt.Fprintf(&text, "failover: closed with %d counts not handed over and %d unconfirmed", len(e.Unsent), len(e.Unconfirmed))
	for _, list := range [][]Lost{e.Unsent, e.Unconfirmed} {
		for _, l := range list[:min(len(list), shown)] {
			fmt.Fprintf(&text, "; account %q, %s until %s: %d", l.Account, l.Name, time.Unix(l.End, 0).UTC().Format(time.RFC3339), l.Used)
		}
	}
	return text.String()
}
