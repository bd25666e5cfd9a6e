package recordstore

import (
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/ledger"
)

// These are the parts of an account. A usual decision touches only the first, and
// none touches more than its own counters, however many others the account has.
//
//	""                         its own counters, and the logs of its first keys
//	"g: id"                    what is spent of one grant
//	"k:digest"                 the other counters of one key
//	"l:digest label"           the counters of one label value, such as a job's ticket
//	"p:end:name:digest"        one closed period
//	"p:end:name:digest label"  the same, of a label value
//
// Records with an empty account are receipts.

const closedPrefix, afterClosed = "p:", "q"

func openPart(id count.ID) string {
	switch {
	case id.Label != "":
		return "l:" + hexKey(id.Key) + " " + id.Label
	case id.Key != ledger.Key{}:
		return "k:" + hexKey(id.Key)
	}
	return ""
}

func grantPart(id count.ID) string { return "g: " + id.Label }

func closedPart(id count.ID, end int64) string {
	part := closedFrom(end) + ":" + id.Name + ":" + hexKey(id.Key)
	if id.Label != "" {
		part += " " + id.Label
	}
	return part
}

// closedFrom returns the least part of the closed periods with that end.
func closedFrom(end int64) string {
	return fmt.Sprintf("%s%012d", closedPrefix, min(max(end, 0), 999_999_999_999))
}

func hexKey(key ledger.Key) string {
	if key == (ledger.Key{}) {
		return ""
	}
	return hex.EncodeToString(key[:])
}

// own returns the key of the account's own record.
func (k Key) own() Key { return Key{k.Limiter, k.Account, ""} }

// next returns the least key after k.
func (k Key) next() Key { return Key{k.Limiter, k.Account, k.Part + "\x01"} }

func (k Key) label() string {
	_, label, _ := strings.Cut(k.Part, " ")
	return label
}

// A row is the counters of one record, decoded.
type row struct {
	Key
	stored string // the value as it was loaded
	quotas counters[count.Quota]
	logs   counters[storedLog]
	holds  counters[count.Holds]
	spent  int64 // of the grant that the part names
}

type storedLog struct {
	count.Log
	storedExpiry int64
}

// pulledBack reports whether a log of r has met a clock that stepped back.
func (r *row) pulledBack() bool {
	for _, l := range r.logs {
		if !l.counter.Empty() && l.counter.Expiry() < l.counter.storedExpiry {
			return true
		}
	}
	return false
}

// counters are those of one kind in a row, which has only a few.
type counters[C any] []*named[C]

type named[C any] struct {
	id      count.ID
	counter C
}

// find returns a counter, or if there is none, nil or with create set a new one.
func (cs *counters[C]) find(id count.ID, create bool) *C {
	for _, c := range *cs {
		if c.id == id {
			return &c.counter
		}
	}
	if !create {
		return nil
	}
	c := &named[C]{id: id}
	*cs = append(*cs, c)
	return &c.counter
}
