package redisstore

import (
	"fmt"
	"math"
	"net/url"
	"slices"
	"strings"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

// An account is one hash. With a single key, a script never meets half an
// account while Cluster moves its slot. lua/layout.lua describes the values.
const (
	keyPrefix = "planlimit:"

	// An account has no version until it holds something that format 1 cannot.
	versionField = "v"
	version      = "2"

	// A counter's field is its kind, its name, perhaps a label, perhaps a key's
	// digest and, for a closed period, the period's end. A grant has only a label.
	quotaField = 'q'
	logField   = 'r'
	holdField  = 'h'
	grantField = 'g'
	labelMark  = '='
	keyMark    = '/'
	closedMark = '@'

	receiptField = 'w' // and then a slot

	// eraseField is the receipt that marks an account for erasing.
	eraseField = string(receiptField) + "erase"
)

var kindFields = [...]byte{ledger.Quota: quotaField, ledger.Window: logField, ledger.Hold: holdField, ledger.Grant: grantField}

// These quotas share their fields, which have no name, since most plans have both
// and each field costs the server a tenth of a decision.
var pairedNames = [...]string{"day", "month"}

// placeInRow returns 1 or 2 for a quota that shares its fields, and otherwise 0.
func placeInRow(c *ledger.Charge) byte {
	if c.Kind != ledger.Quota || c.Label != "" {
		return 0
	}
	return byte(slices.Index(pairedNames[:], c.Name) + 1)
}

// fieldName returns the field of c's counter up to its key, as if it shared none.
// The label is escaped, so that nothing in it can pass for a mark.
func fieldName(c *ledger.Charge) string {
	name := string(kindFields[c.Kind])
	if c.Kind != ledger.Grant {
		name += c.Name
	}
	if c.Label != "" {
		name += string(labelMark) + url.QueryEscape(c.Label)
	}
	return name
}

// accountKey escapes the account, so that braces in it cannot end the hash tag.
func accountKey(limiter, account string) string {
	return keyPrefix + limiter + ":{" + url.QueryEscape(account) + "}"
}

// receiptsKey returns the hash for a slot of receipts. Each has its own, so that a
// cluster spreads them over its primaries.
func receiptsKey(slot string) string { return keyPrefix + "{receipts:" + slot + "}" }

func accountOf(key string) (string, error) {
	_, escaped, _ := strings.Cut(key, "{")
	return url.QueryUnescape(strings.TrimSuffix(escaped, "}"))
}

// periodsIn returns the periods and grants among an account's fields, each of
// which is followed by its value.
func periodsIn(account string, fields []string) ([]ledger.Period, error) {
	var periods []ledger.Period
	var damage error
	for i := 0; i+1 < len(fields); i += 2 {
		field, value, ok := fields[i], fields[i+1], true
		switch {
		case field == versionField && value != version && value != "1":
			return nil, fmt.Errorf("account %q is stored in format %.16q, and this release reads up to format %s", account, value, version)
		case strings.HasPrefix(field, string(quotaField)):
			periods, ok = appendPeriods(periods, account, field, value)
		case strings.HasPrefix(field, string(grantField)):
			periods, ok = appendGrant(periods, account, field, value)
		}
		if !ok {
			damage = fmt.Errorf("account %q has a malformed field %.120q", account, field) // unless the format is unknown
		}
	}
	if damage != nil {
		return nil, damage
	}
	return periods, nil
}

// parseField returns the counter that a field is for.
func parseField(field string) (id count.ID, ok bool) {
	counter, _, _ := strings.Cut(field[1:], string(closedMark))
	counter, digest, perKey := strings.Cut(counter, string(keyMark))
	name, escaped, labelled := strings.Cut(counter, string(labelMark))
	id, err := remote.ParseID(name, digest)
	if err != nil || perKey && digest == "" || labelled && escaped == "" {
		return id, false
	}
	id.Label, err = url.QueryUnescape(escaped)
	return id, err == nil
}

func appendGrant(periods []ledger.Period, account, field, value string) (_ []ledger.Period, ok bool) {
	id, ok := parseField(field)
	if !ok || id != (count.ID{Label: id.Label}) || len(value) != 16 || !isCount(double(value, 1)) {
		return nil, false
	}
	return append(periods, ledger.Period{Account: account, Label: id.Label, Used: number(value, 1), Grant: true}), true
}

func isCount(f float64) bool { return 0 <= f && f <= float64(ledger.MaxCount) && f == math.Trunc(f) }

func appendPeriods(periods []ledger.Period, account, field, row string) (_ []ledger.Period, ok bool) {
	id, named := parseField(field)
	records, ok := parseRow(row)
	if !ok || !named || id.Name == "" && id.Label != "" {
		return nil, false
	}
	names := []string{id.Name}
	if id.Name == "" {
		names = pairedNames[:]
	}
	for i, r := range records {
		if r == noRecord {
			continue
		}
		if i >= len(names) || !remote.Possible(r) {
			return nil, false
		}
		id.Name = names[i]
		periods = append(periods, r.Period(account, id))
	}
	return periods, true
}

var noRecord = count.Record{Max: ledger.UnknownMax}

// parseRow returns the two periods in the value of a quota's field.
func parseRow(row string) (records [2]count.Record, ok bool) {
	const (
		expirySize, periodSize, marksSize, wideSize = 8, 28, 24, 16

		marksAt = expirySize + 2*periodSize
		wideAt  = marksAt + 2*marksSize
	)
	if len(row) != marksAt && len(row) != wideAt && len(row) != wideAt+2*wideSize {
		return records, false
	}
	for i := range records {
		period, r := row[expirySize+i*periodSize:], noRecord
		r.Start, r.End, r.Keep, r.Used = number(period, 0), number(period, 1), int64(le.Uint32([]byte(period[16:20]))), number(period[20:], 0)
		if len(row) > marksAt {
			marks := row[marksAt+i*marksSize:]
			r.Overage, r.Max, r.OverageFrom = number(marks, 0), parseMax(double(marks, 1)), number(marks, 2)
		}
		if len(row) > wideAt {
			wide := row[wideAt+i*wideSize:]
			r.Granted, r.Waived = number(wide, 0), number(wide, 1)
		}
		records[i] = r
	}
	return records, records != [2]count.Record{noRecord, noRecord}
}

// parseMax undoes the script's MAX_SCALE. What has no minus sign is no Max.
func parseMax(stored float64) int64 {
	switch limit := stored * -(1 << 60); {
	case math.IsInf(limit, 1):
		return ledger.Unlimited
	case math.Signbit(stored) && isCount(limit):
		return int64(limit)
	}
	return ledger.UnknownMax
}
