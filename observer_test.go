package planlimit_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/ledger"
)

// crossings returns each event as its kind and what was used just after.
func (j *journal) crossings() (all []string) {
	for _, e := range j.events {
		all = append(all, fmt.Sprintf("%s at %d", e.Kind, e.Usage.Used))
	}
	return all
}

func TestEvents(t *testing.T) {
	once := []string{"warning at 8", "used_up at 10", "overage at 11"}
	tests := []struct {
		name string
		act  func(g *rig)
		want []string
	}{
		{"call by call", func(g *rig) { g.burst(20) }, once},
		{"in one call", func(g *rig) { g.spend(12) }, []string{"warning at 12", "used_up at 12", "overage at 12"}},
		{"by settling", func(g *rig) { assert.NoError(g.t, g.spend(1).Settle(g.t.Context(), 9)) }, []string{"warning at 9"}},
		{"not again after a reset", func(g *rig) {
			g.burst(20)
			assert.NoError(g.t, g.Reset(g.t.Context(), acme, "month"))
			g.burst(20)
		}, once},
		{"again in the next period", func(g *rig) {
			g.burst(20)
			g.clock.set(monthEnd)
			g.burst(20)
		}, slices.Concat(once, once)},
		{"again for a higher amount", func(g *rig) {
			g.burst(11)
			g.caller.Overrides = []planlimit.Override{{Limit: "month", Max: 20}}
			g.burst(20)
		}, slices.Concat(once, []string{"warning at 17", "used_up at 21", "overage at 22"})},
		{"pay as you go", func(g *rig) {
			g.caller.Overrides = []planlimit.Override{{Limit: "month", Max: 0}}
			g.burst(20)
		}, []string{"overage at 1"}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			var seen journal
			tt.act(newRig(t, onePlan(planlimit.PerSecond(40), planlimit.PerMonth(10).WithOverage()), seen.option()))
			assert.Equal(t, tt.want, seen.crossings())
			assert.Equal(t, "acme", seen.events[0].Caller.Account)
		})
	}
}

func TestEventsFireOnceAcrossReplicasAndRefunds(t *testing.T) {
	var seen journal
	store := planlimit.NewMemoryStore()
	var replicas [2]*rig
	for i, status := range []int{http.StatusOK, http.StatusBadGateway} {
		g := newRigOn(t, store, onePlan(planlimit.PerMonth(50).WithOverage()), seen.option(), planlimit.WithRefunds(serverErrors))
		g.handler = g.Handler(answer(status))
		replicas[i] = g
	}
	inParallel(200, func(i int) { replicas[i%2].get() })
	reached := map[planlimit.EventKind]int64{planlimit.EventWarning: 40, planlimit.EventUsedUp: 50, planlimit.EventOverage: 51}
	for _, e := range seen.events {
		assert.GreaterOrEqual(t, e.Usage.Used, reached[e.Kind])
		delete(reached, e.Kind)
	}
	assert.Empty(t, reached)
	assert.Len(t, seen.events, 3)
	replicas[0].assertUsed("month", 100, 50)
}

func TestObserversSeeEachRequestOnce(t *testing.T) {
	var first, second journal
	g := newRig(t, onePlan(planlimit.PerMonth(10)),
		first.option(), second.option(), planlimit.WithObserver(planlimit.Observer{}), planlimit.WithRefunds(serverErrors))
	for _, h := range []http.Handler{
		answerOK,
		g.Route(planlimit.Cost(2))(answerOK),
		settling(t, 3),
		answer(http.StatusBadGateway),
		g.Route(planlimit.Cost(5))(answerOK),
		g.Route(planlimit.Batch(planlimit.JSONArray("")))(answerOK),
	} {
		g.handler = g.Handler(h)
		g.get()
	}
	g.spend(4)
	g.get()
	g.identify = planlimit.APIKey(knownKey("k"))
	g.get()

	type outcome struct {
		code       planlimit.Code
		cost, used int64
	}
	var got []outcome
	for _, d := range first.decisions {
		o := outcome{code: d.Code}
		if d.Allowed {
			o.cost = d.Cost
		}
		if len(d.Usage) > 0 {
			o.used = d.Usage[0].Used
		}
		got = append(got, o)
	}
	assert.Equal(t, []outcome{
		{"", 1, 1}, {"", 2, 3}, {"", 3, 6}, {"", 0, 6},
		{planlimit.CodeQuotaExceeded, 0, 6}, {planlimit.CodeInvalidBatch, 0, 6},
		{"", 4, 10}, {planlimit.CodeQuotaExceeded, 0, 10}, {planlimit.CodeMissingKey, 0, 0},
	}, got)
	assert.Len(t, second.decisions, len(got))
}

func TestStoreTimeAddsUpARequestsSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen journal
		store := newHookedStore()
		store.onCharge = func(context.Context, *ledger.Request) error { time.Sleep(3 * time.Millisecond); return nil }
		g := newRigOn(t, store, onePlan(planlimit.PerMonth(10)), seen.option())
		g.handler = g.Handler(g.Route(planlimit.Cost(2))(answerOK))
		g.get()
		assert.Equal(t, 6*time.Millisecond, seen.decisions[0].StoreTime)
	})
}
