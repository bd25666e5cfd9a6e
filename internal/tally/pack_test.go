package tally

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/internal/figures"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/ledger"
)

func TestUnpackUndoesPack(t *testing.T) {
	table, err := plan.NewTable(map[string]plan.Source{"pro": {Limits: []plan.Spec{
		{Kind: plan.Rolling, Window: time.Second, Max: 20, PerKey: true},
		{Kind: plan.Concurrent, Max: 8, Label: "project"},
		{Kind: plan.Daily, Max: ledger.Unlimited, CountsCost: true, Keep: plan.Day},
		{Kind: plan.Monthly, Max: 1000, MaxOverage: 50, CountsCost: true, Keep: plan.KeepMonth},
		{Kind: plan.Monthly, Max: 0, CountsCost: true, Meter: "usd"},
	}}})
	require.NoError(t, err)
	p, s, random := table.Plan("pro"), new(Store), rand.New(rand.NewPCG(1, 2))
	s.Calendar.Zone = time.UTC
	figure := func() int64 { // of any size, and half of them zero
		return []int64{0, 0, 0, math.MaxInt64, random.Int64() >> random.IntN(64), -random.Int64() >> random.IntN(64)}[random.IntN(6)]
	}
	tooLong := 0
	for range 1000 {
		var packed, unpacked Tally
		now, anchor := time.Unix(1_800_000_000+random.Int64N(1e8), 0), time.Unix(1_800_000_000+random.Int64N(1e8), 0)
		packed.Start("acme", now.UnixNano())
		packed.Anonymous, packed.Degraded, packed.changed = figure() == 0, figure() == 0, figure() == 0
		packed.AddLines(p.Limits, &p.Everything, s.Calendar.Today(packed.Now))
		packed.Attach(len(packed.Charges)-2, "trial", 0)
		for i := range packed.Charges {
			c := &packed.Charges[i]
			if c.Kind == ledger.Quota && packed.Limits[i].Kind == plan.Monthly {
				s.SetMonth(c, anchor, packed.Now)
			}
			if packed.Anonymous {
				c.Keep = 0
			}
			c.Amount, c.Max, c.OverageFloor, c.Label = figure(), figure(), figure(), strings.Repeat("é", random.IntN(3)*8)
			packed.Counts[i] = ledger.Count{
				Refused: figure() == 0, Used: figure(), Reset: time.Duration(figure()), Expiry: figure(), Start: figure(), End: figure(),
				Overage: figure(), NewOverage: figure(), Granted: figure(), Drawn: figure(),
			}
		}
		s.Calendar.Today(packed.Now + random.Int64N(1e7)) // it may be unpacked on another day

		var w figures.Writer
		if packed.Pack(&w); w.Bytes() == nil {
			tooLong++
			continue
		}
		unpacked.Start("acme", now.UnixNano())
		rest := s.Unpack(&unpacked, append(w.Bytes(), "rest"...), p.Limits, anchor)
		require.Equal(t, packed, unpacked)
		require.Equal(t, "rest", string(rest))
	}
	require.InDelta(t, 500, tooLong, 400, "some fit and some do not")
}

var kept Tally

func BenchmarkKeepingATally(b *testing.B) {
	var t Tally
	for _, kind := range []plan.Kind{plan.Rolling, plan.Daily, plan.Monthly} {
		l := plan.Compile(plan.Spec{Kind: kind, Max: 1e6})
		t.Add(l, &l.Charge).Amount = 5
		t.Counts[len(t.Counts)-1].Used = 123_456
	}
	b.Run("packed", func(b *testing.B) {
		for w := new(figures.Writer); b.Loop(); w.Reset() {
			t.Pack(w)
		}
	})
	b.Run("cloned", func(b *testing.B) {
		for b.Loop() {
			kept = t.Clone()
		}
	})
}
