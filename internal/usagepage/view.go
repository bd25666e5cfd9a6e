package usagepage

import (
	"html/template"
	"slices"
)

// A view is a report arranged for the template.
type view struct {
	*Report
	Style template.CSS
	cards map[string]*card

	Quotas, Rates []*card
	Chart         *chart

	// The quotas that have a line at the top.
	Refusing, Near, Over []*card
}

func newView(r *Report, style template.CSS) *view {
	v := &view{Report: r, Style: style, cards: map[string]*card{}}
	byPeriod := map[Period][]*card{}
	for _, l := range r.Limits {
		v.cards[l.Name] = newCard(l, r)
		byPeriod[l.Period] = append(byPeriod[l.Period], v.cards[l.Name])
	}
	v.Quotas, v.Rates = slices.Concat(byPeriod[Monthly], byPeriod[Daily]), slices.Concat(byPeriod[Concurrent], byPeriod[Rolling])
	for _, c := range slices.Backward(slices.Concat(v.Quotas, v.Rates)) {
		// Of two quotas that block each other, the first speaks for both.
		if i := slices.IndexFunc(v.Quotas, func(q *card) bool { return q.Blocker == nil && q.blocks(c) }); i >= 0 {
			c.Blocker = v.Quotas[i]
		}
	}
	for _, c := range v.Quotas {
		switch status := c.Status(); {
		case c.Blocker != nil:
		case c.Excluded() && (c.Group != "" || c.Meter != "") && c.reopens.IsZero(): // a feature of other plans
		case c.full():
			v.Refusing = append(v.Refusing, c)
		case status == nearlyUsedUp:
			v.Near = append(v.Near, c)
		case status == inOverage:
			v.Over = append(v.Over, c)
		}
	}
	if r.History != nil {
		v.Chart = newChart(r.History, v.cards[r.History.Limit])
	}
	return v
}

// Card returns that of the named limit, or nil for the batch size.
func (v *view) Card(name string) *card { return v.cards[name] }
