package sqlstore

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/internal/remote"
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
}

type namedQuota struct {
	id count.ID
	count.Quota
}

// lockOnly is the state of a row that was made only to be locked.
const lockOnly = "{}"

// load takes in the state of a row that exists.
func (r *row) load(stored string) {
	r.stored = cmp.Or(stored, " ") // malformed, which must not pass for absent
}

// A state is the JSON in a row, which the planlimit_usage view reads too.
type state struct {
	Quotas []storedQuota `json:"quotas,omitempty"`
	Logs   []storedLog   `json:"logs,omitempty"`
	Seq    uint64        `json:"seq,omitempty"` // of a receipt
}

type storedID struct {
	Name string `json:"name"`
	Key  string `json:"key,omitempty"`
}

type storedQuota struct {
	storedID
	count.Record
}

type storedLog struct {
	storedID
	Entries []byte `json:"entries"`
}

func (s storedID) parse() (count.ID, error) {
	id := count.ID{Name: s.Name}
	key, err := hex.DecodeString(s.Key)
	if err != nil || len(key) != 0 && len(key) != len(id.Key) {
		return id, fmt.Errorf("malformed key digest %.40q", s.Key)
	}
	copy(id.Key[:], key)
	return id, nil
}

// decode fills in r's counters from r.stored.
func (r *row) decode() error {
	if r.stored == "" {
		return nil
	}
	if err := r.decodeState(); err != nil {
		return fmt.Errorf("%w: account %q has a malformed row %q: %w", ledger.ErrRejected, r.Account, r.Part, err)
	}
	return nil
}

func (r *row) decodeState() error {
	var s state
	if err := json.Unmarshal([]byte(r.stored), &s); err != nil {
		return err
	}
	if len(s.Quotas)+len(s.Logs) == 0 && r.stored != lockOnly {
		return errors.New("it holds no counter that this release knows")
	}
	for _, q := range s.Quotas {
		id, err := q.parse()
		if err != nil {
			return err
		}
		if !remote.Possible(q.Record) {
			return fmt.Errorf("impossible figures for %.64q", q.Name)
		}
		r.quotas = append(r.quotas, &namedQuota{id, q.Quota()})
	}
	for _, l := range s.Logs {
		id, err := l.parse()
		if err != nil {
			return err
		}
		log, err := count.ParseLog(l.Entries)
		if err != nil {
			return err
		}
		r.logs = append(r.logs, &namedLog{id, log})
	}
	return nil
}

// encode returns the state of what is live at the given times, which are in
// nanoseconds for logs and seconds for quotas, and the second at which all of it
// will have expired. The state is nil if nothing is live.
func (r *row) encode(logTime, quotaTime int64) (encoded []byte, expires int64) {
	var s state
	for _, q := range r.quotas {
		if !q.Empty() && q.Expiry() > quotaTime {
			s.Quotas = append(s.Quotas, storedQuota{storedID{q.id.Name, hexKey(q.id.Key)}, q.Record()})
			expires = max(expires, q.Expiry())
		}
	}
	for _, l := range r.logs {
		if !l.Empty() && l.Expiry() > logTime {
			s.Logs = append(s.Logs, storedLog{storedID{l.id.Name, hexKey(l.id.Key)}, l.Bytes()})
			expires = max(expires, l.Expiry()/int64(time.Second)+1)
		}
	}
	if s.Quotas == nil && s.Logs == nil {
		return nil, 0
	}
	return marshal(s), expires
}

// marshal encodes values of strings and numbers, which cannot fail.
func marshal[T state | []rowKey | []savedRow](v T) []byte {
	encoded, _ := json.Marshal(v)
	return encoded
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
