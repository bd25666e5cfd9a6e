package redisstore

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

// An account is one hash. With a single key, a script never meets half an
// account while Cluster moves its slot.
const (
	keyPrefix   = "planlimit:"
	receiptsKey = keyPrefix + "{receipts}"

	// Format 1 leaves this field out. A later one has to set it, and on Cluster
	// to bear with receipts from this release.
	versionField = "v"
	version      = "1"

	// A counter's field is its kind, its name, perhaps a key's digest and, for a
	// closed period, the period's end.
	quotaField = 'q'
	logField   = 'r'
	keyMark    = '/'
	closedMark = '@'

	receiptField = 'w' // and then a slot
)

// These quotas share their fields, which have no name, since most plans have both
// and each field costs the server a tenth of a decision.
var pairedNames = [...]string{"day", "month"}

// accountKey escapes the account, so that braces in it cannot end the hash tag.
func accountKey(limiter, account string) string {
	return keyPrefix + limiter + ":{" + url.QueryEscape(account) + "}"
}

func accountOf(key string) (string, error) {
	_, escaped, _ := strings.Cut(key, "{")
	return url.QueryUnescape(strings.TrimSuffix(escaped, "}"))
}

// periodsIn returns the periods in an account's hash.
func periodsIn(account string, fields map[string]string) ([]ledger.Period, error) {
	if stored, ok := fields[versionField]; ok && stored != version {
		return nil, fmt.Errorf("account %q is stored in format %.16q, and this release reads format %s", account, stored, version)
	}
	var periods []ledger.Period
	for field, value := range fields {
		counter, isQuota := strings.CutPrefix(field, string(quotaField))
		if !isQuota {
			continue
		}
		found, ok := periodsOf(account, counter, value)
		if !ok {
			return nil, fmt.Errorf("account %q has a malformed field %.120q", account, field)
		}
		periods = append(periods, found...)
	}
	return periods, nil
}

// periodsOf returns the periods in one field, given without its kind.
func periodsOf(account, counter, row string) (periods []ledger.Period, ok bool) {
	counter, _, _ = strings.Cut(counter, string(closedMark))
	name, digest, perKey := strings.Cut(counter, string(keyMark))
	id, err := remote.ParseID(name, digest)
	records, ok := parseRow(row)
	if !ok || err != nil || perKey && digest == "" {
		return nil, false
	}
	names := []string{name}
	if name == "" {
		names = pairedNames[:]
	}
	for i, record := range records {
		if record == (count.Record{}) {
			continue
		}
		if i >= len(names) || !remote.Possible(record) {
			return nil, false
		}
		id.Name = names[i]
		periods = append(periods, record.Period(account, id))
	}
	return periods, true
}

// parseRow returns the two periods in the value of a quota's field. One that is
// absent is zero.
func parseRow(row string) (records [2]count.Record, ok bool) {
	const expirySize, periodSize, marksSize = 8, 28, 24
	const plainSize = expirySize + 2*periodSize
	if len(row) != plainSize && len(row) != plainSize+2*marksSize {
		return records, false
	}
	for i := range records {
		period, r := row[expirySize+i*periodSize:], &records[i]
		r.Start, r.End, r.Keep, r.Used = number(period, 0), number(period, 1), int64(le.Uint32([]byte(period[16:20]))), number(period[20:], 0)
		if len(row) > plainSize {
			marks := row[plainSize+i*marksSize:]
			r.Overage, r.OverageFrom = number(marks, 0), number(marks, 2)
		}
	}
	return records, records != [2]count.Record{}
}
