package main

import (
	"encoding/hex"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// ids is a list of random 32-byte identifiers, in one block of memory.
type ids string

const idSize = 32

func newIDs(n int) ids {
	random := make([]byte, n*idSize/2)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	return ids(hex.EncodeToString(random))
}

func (s ids) len() int        { return len(s) / idSize }
func (s ids) at(i int) string { return string(s[i*idSize : (i+1)*idSize]) }

// A caller makes requests without a network. The account and the key travel in
// plain fields, so that reading them costs every limiter next to nothing.
type caller struct {
	request *http.Request
	header  http.Header
	apiKey  []string // the value of the request's X-API-Key header
	status  int
	random  rand.PCG
	_       [64]byte // keeps callers off each other's cache lines
}

func accountOf(r *http.Request) string { return r.Host }
func keyOf(r *http.Request) string     { return r.RemoteAddr }

func newCaller(seed int) *caller {
	c := &caller{request: must(http.NewRequest(http.MethodGet, "/v1/items", nil)), header: http.Header{}}
	c.apiKey = make([]string, 1)
	c.request.Header["X-Api-Key"] = c.apiKey
	c.random.Seed(uint64(seed), 0)
	return c
}

var _ io.StringWriter = (*caller)(nil) // as net/http's writer is

func (c *caller) Header() http.Header               { return c.header }
func (c *caller) Write(b []byte) (int, error)       { return len(b), nil }
func (c *caller) WriteString(s string) (int, error) { return len(s), nil }
func (c *caller) WriteHeader(status int)            { c.status = status }

func (c *caller) intN(n int) int    { return int(c.random.Uint64() >> 32 * uint64(n) >> 32) }
func (c *caller) pick(s ids) string { return s.at(c.intN(s.len())) }

// call makes one request, and reports whether it was served.
func (c *caller) call(h http.Handler, account, key string) bool {
	clear(c.header)
	c.request.Host, c.request.RemoteAddr, c.apiKey[0], c.status = account, key, key, http.StatusOK
	h.ServeHTTP(c, c.request)
	return c.status == http.StatusOK
}

var nothing = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

// nanosPerCall has one caller on each core repeat op, and returns the wall time
// per call: the median of five runs of 50 ms, after a second to fill windows.
func nanosPerCall(cores int, op func(*caller)) float64 {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cores))
	runtime.GC()
	callers := make([]*caller, cores)
	for i := range callers {
		callers[i] = newCaller(i)
	}
	run := func(d time.Duration) float64 {
		var calls atomic.Int64
		var running sync.WaitGroup
		start := time.Now()
		for _, c := range callers {
			running.Go(func() {
				const chunk = 200
				for time.Since(start) < d {
					for range chunk {
						op(c)
					}
					calls.Add(chunk)
				}
			})
		}
		running.Wait()
		return float64(time.Since(start)) / float64(calls.Load())
	}
	run(time.Second)
	samples := make([]float64, 5)
	for i := range samples {
		samples[i] = run(50 * time.Millisecond)
	}
	return median(samples)
}

func median(samples []float64) float64 {
	slices.Sort(samples)
	return samples[len(samples)/2]
}

// A timing is how long each call of a run took.
type timing struct {
	sorted  []time.Duration
	elapsed time.Duration
	failed  int64
}

// timeEach has callers share the calls 0 to n-1, or as many as fit in d.
func timeEach(callers, n int, d time.Duration, op func(c *caller, i int) bool) timing {
	took := make([]time.Duration, n)
	runtime.GC()
	var next, failed atomic.Int64
	var running sync.WaitGroup
	start := time.Now()
	for seed := range callers {
		running.Go(func() {
			c := newCaller(seed)
			for before := time.Since(start); before < d; {
				i := int(next.Add(1) - 1)
				if i >= n {
					return
				}
				if !op(c, i) {
					failed.Add(1)
				}
				after := time.Since(start)
				took[i], before = after-before, after
			}
		})
	}
	running.Wait()
	t := timing{took[:min(n, int(next.Load()))], time.Since(start), failed.Load()}
	slices.Sort(t.sorted)
	return t
}

func (t timing) perSecond() float64 { return float64(len(t.sorted)) / t.elapsed.Seconds() }

func (t timing) quantile(q float64) string {
	return short(t.sorted[int(q*float64(len(t.sorted)-1))])
}

// rate is perSecond as text, with the calls that failed.
func (t timing) rate() string {
	if t.failed > 0 {
		return fmt.Sprintf("%s (%s failed)", whole(t.perSecond()), whole(t.failed))
	}
	return whole(t.perSecond())
}

func short(d time.Duration) string {
	switch {
	case d < 10*time.Microsecond:
		return fmt.Sprintf("%.1f µs", float64(d)/1e3)
	case d < time.Millisecond:
		return fmt.Sprintf("%.0f µs", float64(d)/1e3)
	}
	return fmt.Sprintf("%.1f ms", float64(d)/1e6)
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
