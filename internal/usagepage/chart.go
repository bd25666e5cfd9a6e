package usagepage

// A chart is a history as the page draws it.
type chart struct {
	*History
	Card                *card // of its quota
	Bars                []bar
	First               Date
	Total, Overage, Top Amount
}

type bar struct {
	Day
	X, Width percent
	Height   percent // of all that was used
	Excess   percent // of the overage, which is drawn over the top of the bar
}

func newChart(h *History, quota *card) *chart {
	c := &chart{History: h, Card: quota, First: h.Days[0].Date}
	var peak Amount
	for _, d := range h.Days {
		c.Total += d.Used
		c.Overage += d.Overage
		peak = max(peak, d.Used)
	}
	c.Top = axisTop(peak)

	const gap = 0.14 // of a day's slot, on each side of its bar
	slot := 100 / percent(len(h.Days))
	for i, d := range h.Days {
		c.Bars = append(c.Bars, bar{
			Day: d, X: (percent(i) + gap) * slot, Width: (1 - 2*gap) * slot,
			Height: share(d.Used, c.Top), Excess: share(d.Overage, c.Top),
		})
	}
	return c
}

func (c *chart) Noun() string   { return c.Card.noun }
func (c *chart) Middle() Amount { return c.Top / 2 }

// axisTop returns a round number that holds peak and has a round half.
func axisTop(peak Amount) Amount {
	for scale := Amount(1); ; scale *= 10 {
		for _, step := range [...]Amount{10, 20, 30, 40, 50, 60, 80} {
			if top := step * scale; top >= peak {
				return top
			}
		}
	}
}
