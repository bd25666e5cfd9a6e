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
	keyPrefix = "planlimit:"

	versionField = "v"
	version      = "1"

	// A counter's field is its kind, its name, perhaps a key's digest and, for a
	// closed period, the period's end.
	quotaField = 'q'
	logField   = 'r'
	keyMark    = '/'
	closedMark = '@'
)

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
	if len(fields) > 0 && fields[versionField] != version {
		return nil, fmt.Errorf("account %q is stored in format %.16q, and this release reads format %s", account, fields[versionField], version)
	}
	var periods []ledger.Period
	for field, value := range fields {
		counter, isQuota := strings.CutPrefix(field, string(quotaField))
		if !isQuota {
			continue
		}
		counter, _, _ = strings.Cut(counter, string(closedMark))
		name, digest, perKey := strings.Cut(counter, string(keyMark))
		id, err := remote.ParseID(name, digest)
		var record count.Record // which is not a possible one
		if len(value) == quotaSize {
			record = parseQuota(value)
		}
		if err != nil || perKey && digest == "" || !remote.Possible(record) {
			return nil, fmt.Errorf("account %q has a malformed field %.120q", account, field)
		}
		periods = append(periods, record.Period(account, id))
	}
	return periods, nil
}

const quotaSize = 64

func parseQuota(s string) count.Record {
	return count.Record{
		Start: number(s, 1), End: number(s, 2), Keep: number(s, 3), Used: number(s, 4),
		Overage: number(s, 5), Peak: number(s, 6), OverageFrom: number(s, 7),
	}
}
