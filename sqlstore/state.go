package sqlstore

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

// The state of a row is its counters, with semicolons between them and spaces
// between their fields. The planlimit_usage view reads it too. It is not JSON,
// which is slow to parse both here and in the database.
//
//	q name digest start end keep used overage peak overage_from
//	r name digest entries
//
// The digest is hexadecimal, or empty for the account's own counter, and the
// entries of a log are in base64.

// lockOnly is the state of a row that was made only to be locked.
const lockOnly = "-"

// figures returns the numbers of a quota in their stored order.
func figures(q *count.Record) [7]*int64 {
	return [...]*int64{&q.Start, &q.End, &q.Keep, &q.Used, &q.Overage, new(int64), &q.OverageFrom}
}

// load takes in the state of a row that exists.
func (r *row) load(stored string) error {
	r.stored, r.logs, r.quotas = stored, nil, nil
	if stored == lockOnly {
		return nil
	}
	for counter := range strings.SplitSeq(stored, ";") {
		if err := r.loadCounter(counter); err != nil {
			return fmt.Errorf("%w: account %q has a malformed row %q: %.64q: %w", ledger.ErrRejected, r.Account, r.Part, counter, err)
		}
	}
	return nil
}

func (r *row) loadCounter(rest string) error {
	next := func() (field string) {
		field, rest, _ = strings.Cut(rest, " ")
		return field
	}
	kind, name, digest := next(), next(), next()
	id, err := remote.ParseID(name, digest)
	if err != nil {
		return err
	}
	switch kind {
	case "q":
		var q count.Record
		for _, n := range figures(&q) {
			if *n, err = strconv.ParseInt(next(), 10, 64); err != nil {
				return err
			}
		}
		if rest != "" || !remote.Possible(q) {
			return errors.New("impossible figures")
		}
		*r.quota(id, true) = q.Quota()
		return nil
	case "r":
		entries, err := base64.StdEncoding.DecodeString(rest)
		if err != nil {
			return err
		}
		log, err := count.ParseLog(entries)
		r.logs = append(r.logs, &namedLog{id, log, log.Expiry()})
		return err
	}
	return errors.New("it is no counter that this release knows")
}

// encode returns the state of what is live at now, and the second at which all of
// it will have expired. The state is empty if nothing is live.
func (r *row) encode(now time.Time) (state string, expires int64) {
	b := make([]byte, 0, 512)
	begin := func(kind byte, id count.ID) {
		if len(b) > 0 {
			b = append(b, ';')
		}
		b = append(append(append(append(b, kind, ' '), id.Name...), ' '), hexKey(id.Key)...)
	}
	for _, q := range r.quotas {
		if !q.Empty() && q.Expiry() > now.Unix() {
			begin('q', q.id)
			for _, n := range figures(new(q.Record())) {
				b = strconv.AppendInt(append(b, ' '), *n, 10)
			}
			expires = max(expires, q.Expiry())
		}
	}
	for _, l := range r.logs {
		if !l.Empty() && l.Expiry() > now.UnixNano() {
			begin('r', l.id)
			b = base64.StdEncoding.AppendEncode(append(b, ' '), l.Bytes())
			expires = max(expires, l.Expiry()/int64(time.Second)+1)
		}
	}
	return string(b), expires
}
