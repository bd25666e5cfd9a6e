package remote

import (
	"encoding/hex"
	"errors"
	"iter"
	"math"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/ledger"
)

// Periods yields what q selects from the pages that read passes on, and then
// read's error, through wrap. read stops when page returns false.
func Periods(q ledger.Query, wrap func(error) error, read func(page func([]ledger.Period) bool) error) iter.Seq2[ledger.Period, error] {
	return func(yield func(ledger.Period, error) bool) {
		wanted := true
		err := read(func(periods []ledger.Period) bool {
			for i := 0; i < len(periods) && wanted; i++ {
				wanted = !q.Selects(&periods[i]) || yield(periods[i], nil)
			}
			return wanted
		})
		if err != nil && wanted {
			yield(ledger.Period{}, wrap(err))
		}
	}
}

// ParseID returns the ID of a stored counter. Its key's digest is hexadecimal, or
// empty for the account's own.
func ParseID(name, digest string) (count.ID, error) {
	id := count.ID{Name: name}
	if digest != "" && len(digest) != hex.EncodedLen(len(id.Key)) {
		return id, errors.New("the key's digest has the wrong length")
	}
	_, err := hex.Decode(id.Key[:], []byte(digest))
	return id, err
}

// Possible reports whether counting could have produced r. A record that fails
// this is damaged, and must not reach an invoice.
func Possible(r count.Record) bool {
	length := r.End - r.Start
	return r.Start < r.End && 0 < length && length <= math.MaxUint32 &&
		0 <= r.Keep && r.Keep <= math.MaxUint32 &&
		0 <= min(r.Overage, r.Granted, r.Waived) && max(r.Overage, r.Granted, r.Waived, r.Used) <= ledger.MaxCount &&
		r.Overage+r.Granted+r.Waived <= r.Used && r.Max >= ledger.UnknownMax
}
