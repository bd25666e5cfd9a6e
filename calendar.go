package planlimit

import (
	"sync/atomic"
	"time"
)

// A span is a period in Unix seconds, from start up to but not including end.
type span struct{ start, end int64 }

func (s *span) holds(now int64) bool { return s != nil && s.start <= now && now < s.end }

// A calendar finds days and months in one zone, and remembers the latest.
type calendar struct {
	zone       *time.Location
	day, month atomic.Pointer[span]
}

// period returns the day or month that holds now.
func (c *calendar) period(kind limitKind, now int64, anchor *time.Time) span {
	latest := &c.day
	if kind == monthly {
		if !anchor.IsZero() {
			return c.monthFrom(anchor.In(c.zone), now)
		}
		latest = &c.month
	}
	s := latest.Load()
	if !s.holds(now) {
		if kind == monthly {
			s = new(c.monthFrom(time.Unix(0, 0).UTC(), now))
		} else {
			s = new(c.dayAt(now))
		}
		latest.Store(s)
	}
	return *s
}

func (c *calendar) dayAt(now int64) span {
	year, month, day := time.Unix(now, 0).In(c.zone).Date()
	return spanAround(now, func(i int) int64 {
		return c.firstAt(time.Date(year, month, day+i, 0, 0, 0, 0, time.UTC))
	})
}

// monthFrom returns the month that holds now, of those that start on anchor's
// day and time. Every boundary comes from the anchor itself, so a short month
// does not shift the later ones.
func (c *calendar) monthFrom(anchor time.Time, now int64) span {
	year, month, _ := time.Unix(now, 0).In(c.zone).Date()
	day := anchor.Day()
	hour, minute, second := anchor.Clock()
	return spanAround(now, func(i int) int64 {
		month := month + time.Month(i)
		lastDay := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
		return c.firstAt(time.Date(year, month, min(day, lastDay), hour, minute, second, 0, time.UTC))
	})
}

// spanAround returns the two neighbouring boundaries that hold now.
// boundary(0) is near it.
func spanAround(now int64, boundary func(i int) int64) span {
	first := boundary(0)
	s := span{first, first}
	for i := -1; s.start > now; i-- {
		s = span{boundary(i), s.start}
	}
	for i := 1; s.end <= now; i++ {
		s = span{s.end, boundary(i)}
	}
	return s
}

// firstAt returns the first instant at which the zone's clocks show wall, given
// as a UTC time, or later. time.Date leaves that open for times that a change
// of offset skips or repeats.
func (c *calendar) firstAt(wall time.Time) int64 {
	if c.zone == time.UTC {
		return wall.Unix()
	}
	// No zone is a day ahead of UTC, so the search starts early enough.
	for t := wall.Add(-oneDay).In(c.zone); ; {
		_, offset := t.Zone()
		_, change := t.ZoneBounds()
		// Where a rule extends the zone's table, ZoneBounds also reports the end
		// of each year, and in a leap year a day early, which may not be after t.
		if !change.IsZero() && !change.After(t) {
			change = t.Add(time.Hour)
		}
		if at := max(wall.Unix()-int64(offset), t.Unix()); change.IsZero() || at < change.Unix() {
			return at
		}
		t = change
	}
}
