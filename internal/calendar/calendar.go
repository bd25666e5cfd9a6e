// Package calendar tells the time, and finds the day and the month that hold it.
package calendar

import (
	"sync/atomic"
	"time"
)

const secondsADay = 24 * 60 * 60

// A Span is a period in Unix seconds, from Start up to but not including End.
type Span struct{ Start, End int64 }

// Contains reports whether now is in s.
func (s Span) Contains(now int64) bool { return s.Start <= now && now < s.End }

// A Calendar finds days and months in one zone. It is safe for concurrent use.
type Calendar struct {
	Zone   *time.Location
	latest atomic.Pointer[Today]
}

// Today is what all requests of one day need to know.
type Today struct {
	Day, Month Span
	firsts     [6]int64 // of the months from two back to three ahead, as wall times
}

// Today returns the day that holds now.
func (c *Calendar) Today(now int64) *Today {
	t := c.At(now)
	if t != c.latest.Load() {
		c.latest.Store(t)
	}
	return t
}

// At is like [Calendar.Today] for any time, and remembers nothing.
func (c *Calendar) At(now int64) *Today {
	if t := c.latest.Load(); t != nil && t.Day.Contains(now) {
		return t
	}
	t := new(Today)
	year, month, day := time.Unix(now, 0).In(c.Zone).Date()
	for i := range t.firsts {
		t.firsts[i] = time.Date(year, month+time.Month(i-2), 1, 0, 0, 0, 0, time.UTC).Unix()
	}
	t.Day = spanAround(now, func(i int) int64 { return c.firstAt(t.firsts[2] + int64(day-1+i)*secondsADay) })
	t.Month = spanAround(now, func(i int) int64 { return c.firstAt(t.firsts[2+i]) })
	return t
}

// MonthFrom returns the month that holds now, a time in t, of those that start on
// anchor's day and time. Every boundary comes from the anchor itself, so a short
// month does not shift the later ones.
//
// It also returns when the subscription began, or zero if that is yet to come.
func (c *Calendar) MonthFrom(anchor time.Time, t *Today, now int64) (month Span, began int64) {
	anchor = anchor.In(c.Zone)
	_, offset := anchor.Zone()
	wall := anchor.Unix() + int64(offset)
	days, seconds := int64(anchor.Day()-1)*secondsADay, (wall%secondsADay+secondsADay)%secondsADay
	month = spanAround(now, func(i int) int64 {
		return c.firstAt(min(t.firsts[2+i]+days, t.firsts[3+i]-secondsADay) + seconds)
	})
	if anchor.Unix() > now {
		return month, 0
	}
	// In an hour that the clocks repeat, the boundary comes before the anchor itself.
	return month, min(anchor.Unix(), month.Start)
}

// spanAround returns the two neighbouring boundaries that hold now.
// boundary(0) is near it.
func spanAround(now int64, boundary func(i int) int64) Span {
	first := boundary(0)
	s := Span{first, first}
	for i := -1; s.Start > now; i-- {
		s = Span{boundary(i), s.Start}
	}
	for i := 1; s.End <= now; i++ {
		s = Span{s.End, boundary(i)}
	}
	return s
}

// firstAt returns the first instant at which the zone's clocks show wall, given
// in seconds as if in UTC, or later. time.Date leaves that open for times that a change
// of offset skips or repeats.
func (c *Calendar) firstAt(wall int64) int64 {
	if c.Zone == time.UTC {
		return wall
	}
	return c.search(wall)
}

func (c *Calendar) search(wall int64) int64 {
	// No zone is a day ahead of UTC, so the search starts early enough.
	for t := time.Unix(wall-secondsADay, 0).In(c.Zone); ; {
		_, offset := t.Zone()
		_, change := t.ZoneBounds()
		// Where a rule extends the zone's table, ZoneBounds also reports the end
		// of each year, and in a leap year a day early, which may not be after t.
		if !change.IsZero() && !change.After(t) {
			change = t.Add(time.Hour)
		}
		if at := max(wall-int64(offset), t.Unix()); change.IsZero() || at < change.Unix() {
			return at
		}
		t = change
	}
}
