package main

import (
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	wrkRate = regexp.MustCompile(`Requests/sec:\s+([\d.]+)`)
	wrkP99  = regexp.MustCompile(`99%\s+([\d.]+[a-z]+)`)
)

// wrkSuite loads a real server over loopback. Each connection is an account.
func wrkSuite(s *scope) {
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"hello":"world"}`)
	})
	sample := newCaller(0)
	sample.call(ours.wrap(s, fullPlan(true), nothing), "account", "key")
	growth := fullPlan(true)
	growth[1].n = unlimited
	servers := []struct {
		name        string
		handler     http.Handler
		rates, p99s []float64
	}{
		{name: "no limiter", handler: hello},
		{name: "no limiter, but a full plan's seven headers", handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			maps.Copy(w.Header(), sample.header)
			hello(w, r)
		})},
		{name: "planlimit, full plan", handler: ours.wrap(s, fullPlan(true), hello)},
		{name: "planlimit, full plan with an unlimited day (five headers)", handler: ours.wrap(s, growth, hello)},
		{name: "httprate, three limits (three headers)", handler: httpratePeer.wrap(s, fullPlan(true), hello)},
	}
	for range 5 { // by turns, so that a slow spell of the machine falls on all
		for i := range servers {
			server := &servers[i]
			rate, p99 := runWrk(server.handler)
			server.rates, server.p99s = append(server.rates, rate), append(server.p99s, float64(p99))
		}
	}
	table("wrk over loopback, 64 connections: the median of five runs", "server", "requests a second", "of no limiter", "p99")
	bare := median(slices.Clone(servers[0].rates))
	for _, server := range servers {
		rate := median(server.rates)
		row(server.name, whole(rate), whole(100*rate/bare)+"%", short(time.Duration(median(server.p99s))))
	}
}

func runWrk(h http.Handler) (rate float64, p99 time.Duration) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Host = r.RemoteAddr
		h.ServeHTTP(w, r)
	}))
	defer server.Close()
	output := string(must(exec.Command("wrk", "--threads", "1", "--connections", "64", "--duration", "3s", "--latency", server.URL).Output()))
	if strings.Contains(output, "Non-2xx") {
		panic(output)
	}
	return must(strconv.ParseFloat(wrkRate.FindStringSubmatch(output)[1], 64)), must(time.ParseDuration(wrkP99.FindStringSubmatch(output)[1]))
}
