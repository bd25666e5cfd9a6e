package plan

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/planlimit/planlimit/internal/text"
)

// The bounds on one request.
const (
	MaxMeters     = 16
	MaxLabels     = 16
	MaxLabelBytes = 128

	maxAccountBytes = 256
)

// An Ask is what a request asks for. Its JSON is part of a job's token.
type Ask struct {
	Cost    int64         `json:"cost,omitzero"`
	Groups  []string      `json:"groups,omitempty"`
	Amounts []Amount      `json:"amounts,omitempty"`
	Labels  []Label       `json:"labels,omitempty"`
	HoldFor time.Duration `json:"hold_for,omitzero"` // of a job
}

// An Amount is what a request uses or reserves of one meter.
type Amount struct {
	Meter    string `json:"meter"`
	N        int64  `json:"n,omitzero"`
	Reserved bool   `json:"reserved,omitzero"`
}

// A Label is a label's value.
type Label struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Clone returns a copy of a that can be changed.
func (a *Ask) Clone() Ask {
	return Ask{a.Cost, slices.Clip(a.Groups), slices.Clone(a.Amounts), slices.Clone(a.Labels), a.HoldFor}
}

// Equal reports whether a and b ask for the same.
func (a *Ask) Equal(b *Ask) bool {
	return a.Cost == b.Cost && a.HoldFor == b.HoldFor &&
		slices.Equal(a.Groups, b.Groups) && slices.Equal(a.Amounts, b.Amounts) && slices.Equal(a.Labels, b.Labels)
}

// Used returns a copy of a that uses what a reserves.
func (a *Ask) Used() *Ask {
	used := a.Clone()
	for i := range used.Amounts {
		used.Amounts[i].Reserved = false
	}
	return &used
}

// Zero returns a copy of a whose cost and amounts are zero.
func (a *Ask) Zero() *Ask {
	zero := a.Clone()
	zero.Cost = 0
	for i := range zero.Amounts {
		zero.Amounts[i] = Amount{Meter: zero.Amounts[i].Meter}
	}
	return &zero
}

// Amount returns what a names of the meter, or nil.
func (a *Ask) Amount(meter string) *Amount {
	for i := range a.Amounts {
		if a.Amounts[i].Meter == meter {
			return &a.Amounts[i]
		}
	}
	return nil
}

// SetAmount adds an amount, in place of any other of its meter.
func (a *Ask) SetAmount(amount Amount) {
	if known := a.Amount(amount.Meter); known != nil {
		*known = amount
	} else {
		a.Amounts = append(a.Amounts, amount)
	}
}

// Label returns what a says of the label, or nil.
func (a *Ask) Label(name string) *Label {
	if i := slices.IndexFunc(a.Labels, func(l Label) bool { return l.Name == name }); i >= 0 {
		return &a.Labels[i]
	}
	return nil
}

// SetLabel adds a label, in place of any other of its name.
func (a *Ask) SetLabel(label Label) {
	if known := a.Label(label.Name); known != nil {
		*known = label
	} else {
		a.Labels = append(a.Labels, label)
	}
}

// Of returns what a counts against l, whether that is only held, and whether l
// applies at all.
func (a *Ask) Of(l *Limit) (n int64, held, applies bool) {
	switch {
	case l.Group != "" && !slices.Contains(a.Groups, l.Group):
		return 0, false, false
	case !l.CountsCost:
		return 1, false, true
	case l.Meter == "":
		return a.Cost, false, true
	}
	if amount := a.Amount(l.Meter); amount != nil {
		return amount.N, amount.Reserved, true
	}
	return 0, false, false
}

// CheckCost returns an error unless cost can be counted.
func CheckCost(cost int64) error {
	if !ValidCount(cost) {
		return fmt.Errorf("planlimit: the cost is %d: use from 0 to 2^53", cost)
	}
	return nil
}

// CheckAccount returns an error unless the account can be stored.
func CheckAccount(account string) error {
	if account == "" {
		return errors.New("planlimit: the caller's account is empty")
	}
	if err := text.Check(account, maxAccountBytes); err != nil {
		return fmt.Errorf("planlimit: the caller's account %w", err)
	}
	return nil
}

// CheckLabel returns an error unless the value can be stored.
func CheckLabel(name, value string) error {
	if err := text.Check(value, MaxLabelBytes); err != nil {
		return fmt.Errorf("planlimit: the value of the label %.64q %w", name, err)
	}
	return nil
}

// CheckAsk reports what is wrong with a.
func (t *Table) CheckAsk(a *Ask) error {
	switch {
	case len(a.Amounts) > MaxMeters:
		return fmt.Errorf("planlimit: the request names more than %d meters", MaxMeters)
	case len(a.Labels) > MaxLabels:
		return fmt.Errorf("planlimit: the request has more than %d labels", MaxLabels)
	case a.HoldFor < 0 || a.HoldFor > maxWindow:
		return errors.New("planlimit: HoldFor needs a positive duration of up to 366 days")
	}
	for _, group := range a.Groups {
		if err := t.CheckGroup(group); err != nil {
			return err
		}
	}
	for _, amount := range a.Amounts {
		if err := t.CheckAmount(amount.Meter, amount.N); err != nil {
			return err
		}
	}
	for _, label := range a.Labels {
		if err := CheckLabel(label.Name, label.Value); err != nil {
			return err
		}
		if !t.labels[label.Name] {
			return fmt.Errorf("planlimit: no plan has a limit for each value of the label %.64q: add one with Per(%.64[1]q)", label.Name)
		}
	}
	return CheckCost(a.Cost)
}
