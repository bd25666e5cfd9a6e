// Package usagepage reads one caller's usage, and writes it as JSON for programs or as
// a self-contained page for browsers.
package usagepage

import (
	"strconv"
	"time"

	"github.com/planlimit/planlimit/ledger"
)

// A Report is everything that a caller sees. Its JSON is public API, which
// planlimit's UsageHandler documents. Times are in the limiter's zone.
type Report struct {
	Account   string     `json:"account"`
	Plan      string     `json:"plan"`
	AsOf      time.Time  `json:"as_of"`
	MaxBatch  Amount     `json:"max_batch"`
	Limits    []Limit    `json:"limits"`
	Grants    []Grant    `json:"grants,omitzero"`
	Overrides []Override `json:"overrides"`
	History   *History   `json:"history"`
}

// A Limit is where the caller stands against one limit of its plan.
type Limit struct {
	Name       string    `json:"name"`
	Period     Period    `json:"period"`
	Window     Window    `json:"window_seconds,omitzero"`
	Group      string    `json:"group,omitzero"`
	PerKey     bool      `json:"per_key"`
	Meter      string    `json:"meter,omitzero"`
	Max        Amount    `json:"max"`
	MaxOverage Amount    `json:"max_overage"`
	Used       Amount    `json:"used"`
	Overage    Amount    `json:"overage"`
	Granted    Amount    `json:"granted,omitzero"`
	GrantsLeft Amount    `json:"grants_left,omitzero"`
	Held       Amount    `json:"held,omitzero"`
	Remaining  Amount    `json:"remaining"`
	Warning    bool      `json:"warning"`
	StartsAt   time.Time `json:"starts_at,omitzero"`
	ResetsAt   time.Time `json:"resets_at,omitzero"`

	Unit      Unit       `json:"unit,omitzero"`
	Label     Label      `json:"label,omitzero"`
	Breakdown *Breakdown `json:"breakdown,omitzero"`

	countsCost bool      // or a meter, and not calls
	named      bool      // by its author
	hasGrants  bool      // in force or not
	reopens    time.Time // if it is used up
}

// A Unit says how amounts read: with 6 decimals, 1,500,000 is 1.50.
type Unit struct {
	Name     string `json:"name"`
	Decimals int    `json:"decimals"`
}

// A Label is what a limit counts apart, and the value that its figures are for.
type Label struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// A Breakdown is the open period of a quota, by the values of its label.
type Breakdown struct {
	Used   Amount  `json:"used"`   // by all values
	Values []Share `json:"values"` // those that used most, in order
	More   int     `json:"more"`   // how many values that leaves out
}

// A Share is what one value of a label has used.
type Share struct {
	Value string `json:"value"`
	Used  Amount `json:"used"`
}

// A Grant is credit that is in force. Its id is the application's business, so it is left out.
type Grant struct {
	Limit     string    `json:"limit"`
	Amount    Amount    `json:"amount"`
	Used      Amount    `json:"used"`
	Remaining Amount    `json:"remaining"`
	Until     time.Time `json:"until,omitzero"`
}

// A Period says what a limit counts over.
type Period string

// The periods of limits.
const (
	Concurrent Period = "concurrent"
	Rolling    Period = "rolling"
	Daily      Period = "day"
	Monthly    Period = "month"
)

// An Override is an amount that is in force in place of the plan's.
type Override struct {
	Limit   string    `json:"limit"`
	Max     Amount    `json:"max"`
	PlanMax Amount    `json:"plan_max"`
	Until   time.Time `json:"until,omitzero"`
}

// A History is the recent days of one daily quota: at least one, oldest first
// and without gaps.
type History struct {
	Limit  string `json:"limit"`
	PerKey bool   `json:"per_key"`
	Days   []Day  `json:"days"`
}

// A Day is what was used on one date.
type Day struct {
	Date    Date   `json:"date"`
	Used    Amount `json:"used"`
	Overage Amount `json:"overage"`
}

// An Amount is a count, or [Unlimited].
type Amount int64

// Unlimited is the Amount that has no end.
const Unlimited = Amount(ledger.Unlimited)

// plus adds counts, and like them stops at [ledger.MaxCount].
func (a Amount) plus(b Amount) Amount { return min(a+b, Amount(ledger.MaxCount)) }

// MarshalJSON gives null for [Unlimited], which JavaScript could not hold exactly.
func (a Amount) MarshalJSON() ([]byte, error) {
	if a == Unlimited {
		return []byte("null"), nil
	}
	return strconv.AppendInt(nil, int64(a), 10), nil
}

// A Window is the length of a rolling limit.
type Window time.Duration

// MarshalJSON gives seconds, with a fraction if need be.
func (w Window) MarshalJSON() ([]byte, error) {
	return strconv.AppendFloat(nil, time.Duration(w).Seconds(), 'f', -1, 64), nil
}

// A Date is the day that holds a time, in that time's zone.
type Date struct{ time.Time }

// MarshalJSON gives the date alone.
func (d Date) MarshalJSON() ([]byte, error) {
	return strconv.AppendQuote(nil, d.Format(time.DateOnly)), nil
}
