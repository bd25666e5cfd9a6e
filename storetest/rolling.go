package storetest

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

var rollingRules = []rule{
	{"the edge of a window lets nothing more through", func(f *fixture) {
		s := f.serve(planlimit.PerSecond(10))
		require.Equal(f, 1, s.admits(1))
		f.advance(990 * time.Millisecond)
		require.Equal(f, 9, s.admits(9))
		f.advance(20 * time.Millisecond)
		require.Equal(f, 1, s.admits(10))
	}},
	{"a call stops counting after exactly one window", func(f *fixture) {
		s := f.serve(planlimit.PerSecond(1))
		f.advance(123_457 * time.Microsecond)
		require.Equal(f, 1, s.admits(1))
		f.advance(time.Second - time.Microsecond)
		require.Equal(f, time.Microsecond, s.call().RetryAfter)
		f.advance(time.Microsecond)
		require.Equal(f, 1, s.admits(2))
	}},
	{"calls at equal times all count", func(f *fixture) {
		s := f.serve(planlimit.PerSecond(100), planlimit.PerMonth(1000))
		require.Equal(f, 100, s.admits(150))
		require.Equal(f, figures{Used: 100}, s.figures("month"))
	}},
	{"merging never refuses a caller that keeps to the limit", func(f *fixture) {
		s := f.serve(planlimit.PerHour(1_210))
		for i := range 2_600 { // over two windows, at 1,200 an hour
			require.True(f, s.call().Allowed, "call %d", i)
			f.advance(3 * time.Second)
		}
	}},
	{"a clock stepped back grants nothing and blocks for at most a window", func(f *fixture) {
		s := f.serve(planlimit.PerSecond(100))
		for range 100 {
			require.True(f, s.call().Allowed)
			f.advance(time.Millisecond)
		}
		f.advance(-time.Hour)
		require.Equal(f, time.Second, s.call().RetryAfter)
		f.advance(time.Second)
		for range 20 {
			require.True(f, s.call().Allowed)
			f.advance(200 * time.Millisecond)
		}
	}},
	{"a limit of a million is no different", func(f *fixture) {
		s := f.serve(planlimit.PerSecond(1_000_000).CountCost())
		require.True(f, s.call(planlimit.Cost(999_999)).Allowed)
		require.Equal(f, 1, s.admits(2))
	}},
	{"the store's own clock frees a window", func(f *fixture) {
		s := f.serveWith(nil, planlimit.PerWindow(1, 20*time.Millisecond), planlimit.PerHour(2))
		require.True(f, s.call().Allowed)
		time.Sleep(25 * time.Millisecond)
		require.True(f, s.call().Allowed)
		refusal := s.call()
		require.Equal(f, "hour", refusal.Limit)
		require.InDelta(f, time.Hour, refusal.RetryAfter, float64(time.Minute))
	}},
}
