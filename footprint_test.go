package planlimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/planlimit/planlimit"
)

// A bareWriter keeps headers and allocates nothing itself.
type bareWriter http.Header

func (w bareWriter) Header() http.Header       { return http.Header(w) }
func (bareWriter) Write(b []byte) (int, error) { return len(b), nil }
func (bareWriter) WriteHeader(int)             {}

// liveHeap returns the bytes that are in use once the garbage is gone.
func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // pools are emptied in two steps
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// visit makes one request from each of n new accounts with 32-byte ids.
func (g *rig) visit(n int) {
	w, r := bareWriter{}, requestWith()
	for i := range n {
		g.caller.Account = fmt.Sprintf("%032d", i)
		g.handler.ServeHTTP(w, r)
	}
}

func TestAllocationsOfAnAdmittedRequest(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector makes sync.Pool drop items")
	}
	plans := onePlan(planlimit.PerSecond(1e6).PerKey(), planlimit.PerDay(1e9), planlimit.PerMonth(1e9).WithOverage())
	served := 0
	h := planlimit.Middleware(planlimit.NewMemoryStore(), plans, planlimit.APIKey(knownKey("k")))(
		http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served++ }))
	w, r := bareWriter{}, requestWith("Authorization", "Bearer k")
	assert.Zero(t, testing.AllocsPerRun(1_000, func() {
		clear(w)
		h.ServeHTTP(w, r)
	}), "header values come out of blocks, and the call stays on the stack")
	assert.Equal(t, 1_001, served)
}

func TestBytesOfAnIdleAccount(t *testing.T) {
	const accounts = 50_000
	g := newRig(t, planlimit.DefaultPlans())
	g.caller.Plan, g.caller.Key = "free", "k"
	before := liveHeap()
	g.visit(accounts)
	assert.LessOrEqual(t, (liveHeap()-before)/accounts, int64(210))
	g.assertUsed("month", 1, 0)
}

func TestMemoryOfOneOffCallersIsGivenBack(t *testing.T) {
	g := newRig(t, planlimit.DefaultPlans())
	g.caller.Plan, g.caller.Anonymous = "free", true
	before := liveHeap()
	g.visit(100_000)
	peak := liveHeap() - before

	g.clock.set(monthEnd.Add(time.Hour))
	g.burst(1_000)
	assert.Less(t, liveHeap()-before, peak/100)
	g.assertUsed("month", 20, 0)
}

func TestNothingIsSizedByTheLimit(t *testing.T) {
	before := liveHeap()
	g := newRig(t, onePlan(planlimit.PerSecond(1_000_000)))
	g.get()
	assert.Less(t, liveHeap()-before, int64(200_000))
	g.assertUsed("second", 1, 0)
}

func TestFullStore(t *testing.T) {
	g := newRigOn(t, planlimit.NewMemoryStore(planlimit.WithMaxAccounts(2)), onePlan(planlimit.PerDay(2)))
	as := func(account string) *httptest.ResponseRecorder {
		g.caller.Account = account
		return g.get()
	}
	as("a")
	as("b")
	assertRefusal(t, as("c"), 503, planlimit.CodeUnavailable)
	assert.Contains(t, g.logs.String(), "raise WithMaxAccounts")
	assert.Equal(t, 200, as("a").Code, "known accounts go on")
	assert.Equal(t, 429, as("a").Code, "and no quota is forgotten")

	g.clock.set(dayEnd.Add(time.Hour))
	assert.Equal(t, 200, as("c").Code, "expired accounts make room")
}

func TestBytesOfARequestThatCanBeRefunded(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector makes sync.Pool drop items")
	}
	g := newRig(t, onePlan(planlimit.PerSecond(1e6), planlimit.PerDay(1e9), planlimit.PerMonth(1e9)), planlimit.WithRefunds(serverErrors))
	h, w, r := g.Route(planlimit.Cost(5))(answerOK), bareWriter{}, requestWith()
	const requests = 10_000
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range requests {
		h.ServeHTTP(w, r)
	}
	runtime.ReadMemStats(&after)
	assert.Less(t, (after.TotalAlloc-before.TotalAlloc)/requests, uint64(768), "one allocation of 576 bytes, and the header values")
	g.assertUsed("month", 5*requests, 0)
}
