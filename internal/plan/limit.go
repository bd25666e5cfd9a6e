// Package plan checks a plan table and compiles it for requests, and reads and
// writes limits as JSON.
package plan

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/planlimit/planlimit/internal/calendar"
	"github.com/planlimit/planlimit/internal/text"
	"github.com/planlimit/planlimit/ledger"
)

// The bounds and defaults of a limit.
const (
	Day       = 24 * time.Hour
	KeepMonth = 400 * Day
	BatchName = "batch" // what an override calls a plan's batch size

	maxWindow = 366 * Day
	maxKeep   = 100 * 365 * Day
)

// A Kind is what a limit counts over, from the shortest to the longest.
type Kind uint8

// The kinds of limit.
const (
	Concurrent Kind = iota + 1
	Rolling
	Daily
	Monthly
)

// A Spec is a limit as its author gave it.
type Spec struct {
	Kind                       Kind
	PerKey, CountsCost, Shared bool
	Name, Group, Meter, Label  string
	Max, MaxOverage            int64
	Window, Keep               time.Duration
	Unit                       string
	Decimals                   int
}

// IsQuota reports whether s counts over days or months.
func (s *Spec) IsQuota() bool { return s.Kind >= Daily }

// A Limit is a Spec with a name, and with what each request needs worked out beforehand.
type Limit struct {
	Spec
	Index   int           // within its plan's Limits, or its Shared
	Charge  ledger.Charge // but for its amount, label and period
	MaxText string
	Headers *Headers // the same for all limits on a meter; nil for calls and the plain cost
}

// Headers are the names of the response headers of a balance. Some may be empty.
type Headers struct{ Limit, Remaining, Reset, Grants string }

var concurrencyHeaders = &Headers{Limit: "X-Ratelimit-Limit-Concurrent", Remaining: "X-Ratelimit-Remaining-Concurrent"}

func headersOf(meter string) *Headers {
	suffix := http.CanonicalHeaderKey(strings.NewReplacer("_", "-", ".", "-").Replace(meter))
	const prefix = "X-Ratelimit-"
	return &Headers{prefix + "Limit-" + suffix, prefix + "Remaining-" + suffix, prefix + "Reset-" + suffix, prefix + "Remaining-Grants-" + suffix}
}

// Compile returns the limit that s describes, without checking it.
func Compile(s Spec) *Limit {
	s.Name = cmp.Or(s.Name, s.defaultName())
	l := &Limit{Spec: s, MaxText: strconv.FormatInt(s.Max, 10), Charge: ledger.Charge{
		Name: s.Name, PerKey: s.PerKey, Max: s.Max, MaxOverage: s.MaxOverage, Window: s.Window, Keep: calendar.CeilSeconds(s.Keep),
	}}
	switch s.Kind {
	case Rolling:
		l.Charge.Kind = ledger.Window
	case Concurrent:
		l.Charge.Kind, l.Headers = ledger.Hold, concurrencyHeaders
	}
	if s.Meter != "" {
		l.Headers = headersOf(s.Meter)
	}
	return l
}

func (s *Spec) defaultName() string {
	parts := []string{s.Group, s.Label, s.Meter, s.period()}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "-")
}

// namedPeriods are the periods that have a word of their own.
var namedPeriods = map[string]Spec{
	"concurrent": {Kind: Concurrent},
	"second":     {Kind: Rolling, Window: time.Second},
	"minute":     {Kind: Rolling, Window: time.Minute},
	"hour":       {Kind: Rolling, Window: time.Hour},
	"day":        {Kind: Daily, CountsCost: true},
	"month":      {Kind: Monthly, CountsCost: true, Keep: KeepMonth},
}

func (s *Spec) period() string {
	for name, p := range namedPeriods {
		if p.Kind == s.Kind && p.Window == s.Window {
			return name
		}
	}
	return shortDuration(s.Window)
}

func shortDuration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

// counts says what s counts. Limits of one name must agree on it.
func (s *Spec) counts() string {
	what := "calls"
	if s.CountsCost {
		what = cmp.Or(s.Meter, "cost")
	}
	if s.PerKey {
		what += " of each key"
	}
	if s.Label != "" {
		what += " for each " + s.Label
	}
	if s.Shared {
		what += " of all accounts"
	}
	return what
}

// Names go into headers, store keys and metric labels as they are.
var validName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,64}$`)

// CheckName returns an error unless name can be that of a limiter or a limit.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return errors.New("use 1 to 64 letters, digits, dots, dashes and underscores")
	}
	return nil
}

// AmountRule says what [ValidAmount] accepts.
const AmountRule = "use from 0 to 2^53, or Unlimited"

// ValidCount reports whether n can be counted.
func ValidCount(n int64) bool { return 0 <= n && n <= ledger.MaxCount }

// ValidAmount reports whether n can be the amount of a limit.
func ValidAmount(n int64) bool { return ValidCount(n) || n == ledger.Unlimited }

// Check reports what is wrong with l on its own.
func (l *Limit) Check() error {
	for _, field := range [...][2]string{{"group", l.Group}, {"meter", l.Meter}, {"label", l.Label}} {
		if err := CheckName(field[1]); field[1] != "" && err != nil {
			return fmt.Errorf("bad %s %q: %w", field[0], field[1], err)
		}
	}
	switch err := CheckName(l.Name); {
	case l.Kind == 0:
		return errors.New("it is the zero Limit: make it with PerSecond, PerDay, PerMonth or the like")
	case !ValidAmount(l.Max):
		return fmt.Errorf("the amount is %d: %s", l.Max, AmountRule)
	case !ValidAmount(l.MaxOverage):
		return fmt.Errorf("the overage cap is %d: %s", l.MaxOverage, AmountRule)
	case l.Kind == Rolling && (l.Window < time.Millisecond || l.Window > maxWindow):
		return fmt.Errorf("the window is %v: use from 1ms to 366 days", l.Window)
	case l.Kind == Concurrent && (l.CountsCost || l.MaxOverage > 0 || l.Keep != 0):
		return errors.New("a concurrency limit counts requests: it can have no meter, cost, overage or Keep")
	case l.Kind == Rolling && l.MaxOverage > 0:
		return errors.New("a rolling limit cannot have overage: put it on PerDay or PerMonth")
	case l.Kind == Rolling && l.Keep != 0:
		return errors.New("a rolling limit has no periods to keep: put Keep on PerDay or PerMonth")
	case l.Keep < 0 || l.Keep > maxKeep:
		return fmt.Errorf("periods are to be kept for %v: use from 0 to 100 years", l.Keep)
	case l.Shared && (l.IsQuota() || l.PerKey):
		return errors.New("only a rolling or concurrency limit can be shared, and not per key")
	case l.Decimals < 0 || l.Decimals > 15:
		return fmt.Errorf("the unit has %d decimals: use from 0 to 15", l.Decimals)
	case err != nil:
		return fmt.Errorf("bad name: %w", err)
	case l.Name == BatchName:
		return errors.New("overrides use that name for the batch size: choose another")
	}
	if err := text.Check(l.Unit, 32); err != nil {
		return fmt.Errorf("the unit %w", err)
	}
	return nil
}
