package usagepage

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// A card is a limit as the page draws it.
type card struct {
	Limit
	Grants []Grant
	now    time.Time

	// Total is what the plan and the grants cover, and Spent how much of that is gone.
	Total, Spent Amount

	noun    string // for what its meter counts, unless the unit says enough
	Blocker *card  // another quota that is used up, and so makes this one's balance moot
}

func newCard(l Limit, r *Report) *card {
	c := &card{Limit: l, now: r.AsOf}
	for _, g := range r.Grants {
		if g.Limit == l.Name {
			c.Grants = append(c.Grants, g)
			c.Total, c.Spent = c.Total+g.Amount, c.Spent+g.Amount-g.Remaining
		}
	}
	switch {
	case l.Max == Unlimited:
		c.Total, c.Spent = Unlimited, 0
	case !c.Prepaid(): // which is measured against its grants alone, whatever the month
		c.Total, c.Spent = l.Max+l.Granted+l.GrantsLeft, min(l.Max, l.Used-l.Overage-l.Granted)+l.Granted
	}
	ambiguous := l.Unit.Name == ""
	for _, other := range r.Limits {
		ambiguous = ambiguous || other.Unit.Name == l.Unit.Name && other.Meter != l.Meter
	}
	if ambiguous {
		c.noun = strings.NewReplacer("_", " ", "-", " ").Replace(l.Meter)
	}
	return c
}

// Kind names the limit in a customer's words, as they go in a sentence.
func (c *card) Kind() string {
	of := ""
	if c.noun != "" {
		of = " of " + c.noun
	}
	switch {
	case c.Prepaid():
		return "credit" + of
	case c.Period == Concurrent:
		return "calls at once"
	case c.Period == Rolling && c.countsCost:
		return cmp.Or(c.noun, c.Unit.Name, "usage") + " per " + c.Window.String()
	case c.Period == Rolling:
		return "calls per " + c.Window.String()
	}
	period, what := "monthly", " quota"
	if c.Period == Daily {
		period = "daily"
	}
	if c.Total == Unlimited {
		what = " use"
	}
	return period + what + of
}

// Title is Kind for a heading.
func (c *card) Title() string { return capitalized(c.Kind()) }

// Tag returns the limit's name, if its author chose one.
func (c *card) Tag() string {
	if c.named {
		return c.Name
	}
	return ""
}

// Calls names those that the limit can refuse, but for its scope.
func (c *card) Calls() string {
	calls := strings.TrimSpace(c.Group + " calls")
	if c.Meter != "" {
		calls += " that use " + cmp.Or(c.noun, c.Unit.Name)
	}
	return calls
}

func (c *card) IsQuota() bool { return c.Period == Daily || c.Period == Monthly }

// Prepaid reports whether grants are all that the quota has.
func (c *card) Prepaid() bool { return c.hasGrants && c.Max == 0 && c.MaxOverage == 0 }

// Excluded reports whether the plan has nothing of it.
func (c *card) Excluded() bool { return !c.hasGrants && c.Max == 0 && c.MaxOverage == 0 }

// Bounded reports whether there is an amount to measure against.
func (c *card) Bounded() bool { return c.Total != 0 && c.Total != Unlimited }

// Capped reports whether overage is served, but only so much.
func (c *card) Capped() bool { return c.MaxOverage != 0 && c.MaxOverage != Unlimited }

// full reports whether the limit would refuse even if nothing were held.
func (c *card) full() bool { return c.Spent == c.Total && c.Overage >= c.MaxOverage }

// Reopens returns when a quota that is used up serves again, or zero.
func (c *card) Reopens() time.Time { return c.reopens }

// blocks reports whether c is a quota that refuses every call that other counts, for at
// least as long as other's figures last.
func (c *card) blocks(other *card) bool {
	within := func(mine, its string) bool { return mine == "" || mine == its }
	until := other.ResetsAt
	if other.IsQuota() && other.full() {
		if until = other.reopens; until.IsZero() {
			return false
		}
	}
	return c != other && c.IsQuota() && c.full() && (c.reopens.IsZero() || !c.reopens.Before(until)) &&
		within(c.Group, other.Group) && within(c.Meter, other.Meter) &&
		(c.Label.Value != "" && other.Breakdown == nil || within(c.Label.Name, other.Label.Name))
}

// A status is a card's badge. Its tone is a CSS class, and only repeats what the text says.
type status struct{ Text, Tone string }

var (
	nearlyUsedUp = status{"Nearly used up", "warn"}
	inOverage    = status{"In overage", "warn"}
)

func (c *card) Status() status {
	switch {
	case c.Excluded():
		return status{"Not included", "calm"}
	case c.full() && c.IsQuota():
		return status{"Used up", "stop"}
	case c.Blocker != nil:
		return status{"Not available", "calm"}
	case c.full():
		return status{"At the limit", "stop"}
	case c.Total == Unlimited:
		return status{"Unlimited", "calm"}
	case c.Max == 0 && c.GrantsLeft == 0 && !c.nearCap():
		return status{"Pay as you go", "calm"}
	case c.Spent == c.Total && c.Overage > 0:
		return inOverage
	case c.Remaining == 0 && c.Held > 0 && c.MaxOverage == 0:
		return status{"All reserved", "warn"}
	case c.Spent == c.Total:
		return status{"Overage is next", "warn"}
	case c.Prepaid() && c.GrantsLeft <= c.Total/5, !c.Prepaid() && c.Warning:
		return nearlyUsedUp
	}
	// Rounding down keeps 100% for when nothing is left.
	return status{fmt.Sprintf("%d%% used", min(99, int(100*float64(c.Spent)/float64(c.Total)))), "calm"}
}

// nearCap reports whether no more than a fifth of the overage that is served is left.
func (c *card) nearCap() bool { return c.Capped() && c.MaxOverage-c.Overage <= c.MaxOverage/5 }

// Fill, Reserved and Excess are the parts of the bar. It grows to hold the overage.
func (c *card) Fill() percent     { return share(c.Spent, c.Total+c.Overage) }
func (c *card) Reserved() percent { return share(min(c.Held, c.Total-c.Spent), c.Total+c.Overage) }
func (c *card) Excess() percent   { return share(c.Overage, c.Total+c.Overage) }

func (c *card) Wait() string { return roughly(c.ResetsAt.Sub(c.now)) }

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
