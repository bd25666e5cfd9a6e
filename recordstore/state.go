package recordstore

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

// The value of a record is its counters, with semicolons between them and spaces
// between their fields. The view of package sqlstore reads it too. It is not JSON,
// which is slow to parse both here and in a database.
//
//	q name digest start end keep used overage 0 overage_from max granted waived
//	r name digest entries
//	h name digest entries
//	g spent
//
// The digest is hexadecimal, or empty for the account's own counter, and the entries
// of a log or of holds are in base64.
//
// Format 1 has only "r", and a "q" that ends with overage_from. A quota that needs
// nothing more is still written so, since its readers reject all else. Its max then
// follows as ";r =max", which they take for an empty log, and drop when they write.
const maxMark = ";r ="

// noCounters is the value of an account's own record when it has nothing to hold.
const noCounters = "-"

// figures returns the numbers of a quota in their stored order.
func figures(q *count.Record, unused *int64) [10]*int64 {
	return [...]*int64{&q.Start, &q.End, &q.Keep, &q.Used, &q.Overage, unused, &q.OverageFrom, &q.Max, &q.Granted, &q.Waived}
}

const format1Figures = 7

// load takes in the value of r's record.
func (r *row) load(stored string) error {
	if r.stored = stored; stored == "" || stored == noCounters {
		return nil
	}
	for counter := range strings.SplitSeq(strings.ReplaceAll(stored, maxMark, " "), ";") {
		if err := r.loadCounter(counter); err != nil {
			return fmt.Errorf("%w: account %q has a malformed record %q: %.64q: %w", ledger.ErrRejected, r.Account, r.Part, counter, err)
		}
	}
	return nil
}

var errImpossible = errors.New("impossible figures")

func (r *row) loadCounter(counter string) (err error) {
	kind, rest, _ := strings.Cut(counter, " ")
	if kind == "g" {
		if r.spent, err = strconv.ParseInt(rest, 10, 64); r.spent < 0 || r.spent > ledger.MaxCount {
			return errImpossible
		}
		return err
	}
	name, rest, _ := strings.Cut(rest, " ")
	digest, rest, _ := strings.Cut(rest, " ")
	id, err := remote.ParseID(name, digest)
	if id.Label = r.label(); err != nil || !isName(name) {
		return errors.Join(errors.New("bad name or digest"), err)
	}
	switch kind {
	case "q":
		*r.quotas.find(id, true), err = parseQuota(rest)
	case "r":
		l := r.logs.find(id, true)
		l.Log, err = parseEntries(rest, count.ParseLog)
		l.storedExpiry = l.Expiry()
	case "h":
		*r.holds.find(id, true), err = parseEntries(rest, count.ParseHolds)
	default:
		err = errors.New("it is no counter that this release knows")
	}
	return err
}

func parseQuota(text string) (_ count.Quota, err error) {
	q, n := count.Record{Max: ledger.UnknownMax}, 0
	figures := figures(&q, new(int64))
	for field := range strings.SplitSeq(text, " ") {
		if n == len(figures) {
			return count.Quota{}, errors.New("too many figures")
		}
		if *figures[n], err = strconv.ParseInt(field, 10, 64); err != nil {
			return count.Quota{}, err
		}
		n++
	}
	if n < format1Figures || n == len(figures)-1 || !remote.Possible(q) {
		return count.Quota{}, errImpossible
	}
	return q.Quota(), nil
}

func parseEntries[C any](text string, parse func([]byte) (C, error)) (counter C, err error) {
	entries, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return counter, err
	}
	return parse(entries)
}

// never is the expiry of what is kept for good.
const never = math.MaxInt64 / 2

// encode returns the value of what is live at now, and the second at which all of
// it will have expired. The value is empty if nothing is live.
func (r *row) encode(now time.Time) (value string, expires int64) {
	b := make([]byte, 0, 512)
	for _, q := range r.quotas {
		if !q.counter.Empty() && q.counter.Expiry() > now.Unix() {
			b = appendQuota(appendID(b, 'q', q.id), q.counter.Record(), q.id.Label != "")
			expires = max(expires, q.counter.Expiry())
		}
	}
	appendEntries := func(kind byte, id count.ID, c entries) {
		if !c.Empty() && c.Expiry() > now.UnixNano() {
			b = base64.StdEncoding.AppendEncode(append(appendID(b, kind, id), ' '), c.Bytes())
			expires = max(expires, c.Expiry()/int64(time.Second)+1)
		}
	}
	for _, l := range r.logs {
		appendEntries('r', l.id, &l.counter)
	}
	for _, h := range r.holds {
		appendEntries('h', h.id, &h.counter)
	}
	if r.spent > 0 {
		b, expires = strconv.AppendInt(append(b, ";g "...), r.spent, 10), never
	}
	return string(b[min(len(b), 1):]), expires
}

// entries is a log, or holds.
type entries interface {
	Empty() bool
	Expiry() int64
	Bytes() []byte
}

func appendID(b []byte, kind byte, id count.ID) []byte {
	return append(append(append(append(b, ';', kind, ' '), id.Name...), ' '), hexKey(id.Key)...)
}

func appendQuota(b []byte, q count.Record, labelled bool) []byte {
	format1 := !labelled && q.Granted == 0 && q.Waived == 0
	for i, n := range figures(&q, new(int64)) {
		if format1 && i == format1Figures {
			break
		}
		b = strconv.AppendInt(append(b, ' '), *n, 10)
	}
	if format1 && q.Max != ledger.UnknownMax {
		b = strconv.AppendInt(append(b, maxMark...), q.Max, 10)
	}
	return b
}
