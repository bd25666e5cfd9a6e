package usagepage

import (
	"fmt"
	"time"
)

// A meter is a limit as the page draws it.
type meter struct {
	Limit
	now time.Time
}

// A status is a meter's badge. Its tone is a class of the style sheet, and only
// repeats what the text says.
type status struct{ Text, Tone string }

func (m meter) Title() string {
	switch m.Period {
	case Daily:
		return "Daily quota"
	case Monthly:
		return "Monthly quota"
	}
	return "Per " + m.Window.String()
}

// Tag returns the limit's name, unless the title says as much.
func (m meter) Tag() string {
	if m.Name == string(m.Period) || m.Name == m.Window.String() {
		return ""
	}
	return m.Name
}

func (m meter) Status() status {
	spent := m.Remaining == 0 && m.Overage >= m.MaxOverage
	switch {
	case m.Max == Unlimited:
		return status{"Unlimited", "calm"}
	case m.Max == 0 && m.MaxOverage == 0:
		return status{"Not included", "calm"}
	case spent && m.Period == Rolling:
		return status{"At the limit", "stop"}
	case spent:
		return status{"Used up", "stop"}
	case m.Max == 0:
		return status{"Pay as you go", "calm"}
	case m.Remaining == 0 && m.Overage > 0:
		return status{"In overage", "warn"}
	}
	// Rounding down keeps 100% for when nothing is left.
	used := fmt.Sprintf("%d%% used", 100*m.Included()/m.Max)
	if m.Warning {
		return status{used, "warn"}
	}
	return status{used, "calm"}
}

// Bounded reports whether there is an included amount to measure against.
func (m meter) Bounded() bool { return m.Max != 0 && m.Max != Unlimited }

// Capped reports whether overage is served, but only so much.
func (m meter) Capped() bool { return m.MaxOverage != 0 && m.MaxOverage != Unlimited }

// Included returns how much of the included amount is used.
func (m meter) Included() Amount { return m.Max - m.Remaining }

// Fill and Excess are the parts of the bar. It grows to hold the overage.
func (m meter) Fill() percent   { return share(m.Included(), m.Max+m.Overage) }
func (m meter) Excess() percent { return share(m.Overage, m.Max+m.Overage) }

func (m meter) Wait() string { return roughly(m.ResetsAt.Sub(m.now)) }

// A percent is a length in a drawing. Lengths go into SVG attributes, because
// the content security policy allows no style attribute.
type percent float64

func (p percent) String() string { return fmt.Sprintf("%.2f%%", float64(p)) }

// Rest returns what p leaves of the whole.
func (p percent) Rest() percent { return 100 - p }

// share returns part as a length of whole, and enough to be seen unless it is 0.
func share(part, whole Amount) percent {
	if part == 0 {
		return 0
	}
	return max(1, percent(100*float64(part)/float64(whole)))
}
