// Package usagepage shows one caller's usage, as JSON for programs and as a
// self-contained page for browsers. It knows nothing of plans or stores.
package usagepage

import (
	"strconv"
	"time"

	"github.com/planlimit/planlimit/ledger"
)

// A Report is everything that a caller is shown. Its JSON is public API, which
// planlimit's UsageHandler documents. Times are shown in the zone they come in.
type Report struct {
	Account   string     `json:"account"`
	Plan      string     `json:"plan"`
	AsOf      time.Time  `json:"as_of"`
	MaxBatch  Amount     `json:"max_batch"`
	Limits    []Limit    `json:"limits"`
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
	Max        Amount    `json:"max"`
	MaxOverage Amount    `json:"max_overage"`
	Used       Amount    `json:"used"`
	Overage    Amount    `json:"overage"`
	Remaining  Amount    `json:"remaining"`
	Warning    bool      `json:"warning"`
	StartsAt   time.Time `json:"starts_at,omitzero"`
	ResetsAt   time.Time `json:"resets_at"`
}

// A Period says what a limit counts over.
type Period string

// The periods of limits.
const (
	Rolling Period = "rolling"
	Daily   Period = "day"
	Monthly Period = "month"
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
