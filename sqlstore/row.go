package sqlstore

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/ledger"
)

// A rowKey is the primary key of planlimit_state. An account has up to three
// kinds of part, and a usual decision rewrites only the first:
//
//	""                   the account's own counters, and the logs of its first keys;
//	                     this row is the account's lock
//	"k:digest"           the other counters of one key
//	"p:end:name:digest"  one closed period
//
// Rows with an empty account are receipts.
type rowKey struct {
	Limiter string `json:"l"`
	Account string `json:"a"`
	Part    string `json:"p"`
}

// A line is a row as statements take it. Those that only find rows use its key.
type line struct {
	rowKey
	State   string `json:"s,omitempty"`
	Expires int64  `json:"e,omitempty"`
}

const closedPrefix = "p:"

func keyPart(key ledger.Key) string { return "k:" + hexKey(key) }

func closedPart(id count.ID, end int64) string {
	return closedFrom(end) + ":" + id.Name + ":" + hexKey(id.Key)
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

func compareKeys(a, b rowKey) int {
	return cmp.Or(cmp.Compare(a.Limiter, b.Limiter), cmp.Compare(a.Account, b.Account), cmp.Compare(a.Part, b.Part))
}

// A row is the counters of one part, decoded.
type row struct {
	rowKey
	stored string // the state as it was loaded; empty if there was no row
	logs   []*namedLog
	quotas []*namedQuota
}

type namedLog struct {
	id count.ID
	count.Log
	storedExpiry int64
}

// pulledBack reports whether l has met a clock that stepped back.
func (l *namedLog) pulledBack() bool { return !l.Empty() && l.Expiry() < l.storedExpiry }

type namedQuota struct {
	id count.ID
	count.Quota
}

func (r *row) log(id count.ID, create bool) *count.Log {
	if i := slices.IndexFunc(r.logs, func(l *namedLog) bool { return l.id == id }); i >= 0 {
		return &r.logs[i].Log
	}
	if !create {
		return nil
	}
	r.logs = append(r.logs, &namedLog{id: id})
	return &r.logs[len(r.logs)-1].Log
}

func (r *row) quota(id count.ID, create bool) *count.Quota {
	if i := slices.IndexFunc(r.quotas, func(q *namedQuota) bool { return q.id == id }); i >= 0 {
		return &r.quotas[i].Quota
	}
	if !create {
		return nil
	}
	r.quotas = append(r.quotas, &namedQuota{id: id})
	return &r.quotas[len(r.quotas)-1].Quota
}
