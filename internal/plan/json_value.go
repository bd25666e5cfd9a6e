package plan

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/planlimit/planlimit/ledger"
)

// A value is one JSON value in a plan file.
type value []byte

func (v value) isNot(wanted string) error {
	return fmt.Errorf("%.40s is not %s", bytes.Join(bytes.Fields(v), []byte(" ")), wanted)
}

func into[T string | bool | []json.RawMessage](to *T, wanted string) func(value) error {
	return func(v value) error {
		if json.Unmarshal(v, to) != nil {
			return v.isNot(wanted)
		}
		return nil
	}
}

// word returns v in lower case, without any quotes and the spaces inside them.
func (v value) word() string {
	s := string(v)
	_ = json.Unmarshal(v, &s) // which leaves s alone unless v is a string
	return fold(s)
}

// A number may have a fraction of zeros or an exponent, as YAML tools write large
// ones. 1.000 is left out, since in some countries that is a thousand.
var number = regexp.MustCompile(`^-?(\d{1,19}(\.0{1,2})?|\d{1,19}(\.\d{1,19})?e\+?\d{1,2})$`)

func (v value) amount() (int64, error) {
	word := v.word()
	if word == unlimited {
		return ledger.Unlimited, nil
	}
	if number.MatchString(word) {
		if n, _ := new(big.Rat).SetString(word); n.IsInt() && n.Num().IsInt64() {
			return n.Num().Int64(), nil
		}
	}
	return 0, v.isNot(`a whole number without separators, or "unlimited"`)
}

func (v value) overage() (int64, error) {
	switch v.word() {
	case "true":
		return ledger.Unlimited, nil
	case "false":
		return 0, nil
	}
	if n, err := v.amount(); err == nil {
		return n, nil
	}
	return 0, v.isNot("true, false or a whole number")
}

func (v value) duration() (time.Duration, error) {
	word := strings.ReplaceAll(v.word(), " ", "")
	if days, ok := strings.CutSuffix(word, "d"); ok {
		if n, err := strconv.ParseUint(days, 10, 16); err == nil {
			return time.Duration(n) * Day, nil
		}
	} else if d, err := time.ParseDuration(word); err == nil && !months.Match(v) {
		return d, nil
	}
	return 0, v.isNot(`a duration such as "35d" or "12h"`)
}

// People write these for months, which have no fixed length.
var (
	months       = regexp.MustCompile(`^"\s*\d+\s*M\s*"$`)
	monthsToKeep = regexp.MustCompile(`^"\s*\d+\s*[mM]\s*"$`)
)

func (v value) keep() (*time.Duration, error) {
	if monthsToKeep.Match(v) {
		return nil, v.isNot(`a time to keep periods for: write months as days, such as "400d"`)
	}
	d, err := v.duration()
	return &d, err
}

func (v value) period() (Spec, error) {
	if p, ok := namedPeriods[v.word()]; ok {
		return p, nil
	}
	if window, err := v.duration(); err == nil {
		return Spec{Kind: Rolling, Window: window}, nil
	}
	return Spec{}, v.isNot(`"second", "minute", "hour", "day", "month", "concurrent" or a window such as "15m"`)
}
