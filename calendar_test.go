package planlimit_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

func loadZone(t *testing.T, name string) *time.Location {
	t.Helper()
	zone, err := time.LoadLocation(name)
	require.NoError(t, err)
	return zone
}

func TestMonthsAreCalendarMonths(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(5)))
	for _, step := range []struct {
		at   string
		want tally
	}{
		{"2028-01-01 00:00:00", tally{200: 5}},
		{"2028-01-31 23:59:59", tally{403: 5}},
		{"2028-02-01 00:00:00", tally{200: 5}},
		{"2028-02-29 23:59:59", tally{403: 5}},
		{"2028-03-01 00:00:00", tally{200: 5}},
	} {
		g.clock.set(utc(step.at))
		assert.Equal(t, step.want, g.burst(5), step.at)
	}
}

func TestDaysInZones(t *testing.T) {
	tests := []struct {
		zone, date, startUTC string
		hours                float64
	}{
		{"Asia/Kolkata", "2027-03-14", "2027-03-13 18:30:00", 24},
		{"America/New_York", "2027-03-14", "2027-03-14 05:00:00", 23},
		{"America/New_York", "2027-11-07", "2027-11-07 04:00:00", 25},
		{"America/New_York", "2040-12-31", "2040-12-31 05:00:00", 24}, // past the zone's table, in a leap year
		{"America/Santiago", "2027-09-05", "2027-09-05 04:00:00", 23}, // no midnight
		{"America/Havana", "2027-11-07", "2027-11-07 04:00:00", 25},   // two midnights
		{"Pacific/Apia", "2011-12-29", "2011-12-29 10:00:00", 24},     // the 30th was skipped
	}
	for _, tt := range tests {
		t.Run(tt.zone+"/"+tt.date, func(t *testing.T) {
			zone := loadZone(t, tt.zone)
			g := newRig(t, onePlan(planlimit.PerDay(5)), planlimit.WithZone(zone))
			g.clock.set(timeIn(zone, tt.date+" 12:00:00"))
			day := g.usage("day")
			assert.Equal(t, utc(tt.startUTC), day.Start.UTC())
			assert.Equal(t, tt.hours, day.Reset.Sub(day.Start).Hours())
		})
	}
}

func TestBillingAnchor(t *testing.T) {
	tests := []struct{ zone, anchor, now, start, end string }{
		{"UTC", "2026-01-31 09:30:00", "2027-02-10 00:00:00", "2027-01-31 09:30:00", "2027-02-28 09:30:00"},
		{"UTC", "2026-01-31 09:30:00", "2028-02-29 09:29:59", "2028-01-31 09:30:00", "2028-02-29 09:30:00"},
		{"UTC", "2026-01-31 09:30:00", "2028-02-29 09:30:00", "2028-02-29 09:30:00", "2028-03-31 09:30:00"},
		{"UTC", "2030-06-15 00:00:00", "2028-01-10 00:00:00", "2027-12-15 00:00:00", "2028-01-15 00:00:00"},
		{"America/New_York", "2027-01-31 22:00:00", "2027-03-20 00:00:00", "2027-02-28 22:00:00", "2027-03-31 22:00:00"},
		{"America/New_York", "2027-01-14 02:30:00", "2027-03-20 00:00:00", "2027-03-14 03:00:00", "2027-04-14 02:30:00"},
	}
	for _, tt := range tests {
		zone := loadZone(t, tt.zone)
		g := newRig(t, onePlan(planlimit.PerMonth(5)), planlimit.WithZone(zone))
		g.caller.BillingAnchor = timeIn(zone, tt.anchor).UTC()
		g.clock.set(timeIn(zone, tt.now))
		month := g.usage("month")
		assert.Equal(t, tt.start, month.Start.Format(time.DateTime), "%+v", tt)
		assert.Equal(t, tt.end, month.Reset.Format(time.DateTime), "%+v", tt)
	}
}

func TestMovingTheBoundaryGivesNoFreshQuota(t *testing.T) {
	tests := []struct {
		name    string
		anchor  time.Time
		zone    *time.Location
		nextEnd string
	}{
		{"anchor", utc("2027-11-10 12:00:00"), time.UTC, "2028-02-10 12:00:00"},
		{"zone", time.Time{}, time.FixedZone("", 9*60*60), "2028-02-29 15:00:00"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			store, plans := planlimit.NewMemoryStore(), onePlan(planlimit.PerMonth(5))
			newRigOn(t, store, plans).spend(5)

			g := newRigOn(t, store, plans, planlimit.WithZone(tt.zone))
			g.caller.BillingAnchor = tt.anchor
			g.clock.set(monthEnd.Add(-time.Second))
			w := g.get()
			assertRefusal(t, w, 403, planlimit.CodeQuotaExceeded)
			assert.Equal(t, "1", w.Header().Get("Retry-After"))

			g.clock.set(monthEnd)
			next := g.spend(1).Usage[0]
			assert.Equal(t, monthEnd, next.Start.UTC())
			assert.Equal(t, utc(tt.nextEnd), next.Reset.UTC())
		})
	}
}

func TestPeriodsTileTime(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	someTime := func() time.Time { return noon.Add(time.Duration(random.Int64N(int64(20 * 365 * 24 * time.Hour)))) }
	for _, name := range []string{"UTC", "America/New_York", "America/Santiago", "America/Havana", "Australia/Lord_Howe", "Africa/Cairo", "Pacific/Kiritimati"} {
		zone := loadZone(t, name)
		g := newRig(t, onePlan(planlimit.PerDay(1), planlimit.PerMonth(1)), planlimit.WithZone(zone))
		periodAt := func(limit string, at time.Time) planlimit.Usage {
			g.clock.set(at)
			return g.usage(limit)
		}
		for i := range 300 {
			now := someTime()
			if _, change := now.In(zone).ZoneBounds(); i%2 == 0 && !change.IsZero() {
				now = change.Add(time.Duration(random.IntN(48)-24) * time.Hour)
			}
			g.caller.BillingAnchor = someTime()
			what := fmt.Sprintf("%s at %v, anchored at %v", name, now, g.caller.BillingAnchor)

			for _, limit := range []string{"day", "month"} {
				p := periodAt(limit, now)
				require.True(t, !now.Before(p.Start) && now.Before(p.Reset), what)
				require.Equal(t, p, periodAt(limit, p.Start), what)
				require.Equal(t, p, periodAt(limit, p.Reset.Add(-1)), what)
				require.Equal(t, p.Reset, periodAt(limit, p.Reset).Start, what)
			}
			day, month := periodAt("day", now), periodAt("month", now)
			require.Equal(t, now.In(zone).Day(), day.Start.Day(), what)
			require.NotEqual(t, day.Start.Day(), day.Start.Add(-1).Day(), what)
			lastDay := time.Date(month.Start.Year(), month.Start.Month()+1, 0, 0, 0, 0, 0, time.UTC).Day()
			require.Equal(t, min(g.caller.BillingAnchor.In(zone).Day(), lastDay), month.Start.Day(), what)
		}
	}
}
