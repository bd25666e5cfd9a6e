package main

import (
	"net/http"
	"sync"
	"time"
)

func accuracySuite(s *scope) {
	table("Accuracy of a limit of 100 a second, in real time", columns("")...)
	all := contenders()
	most, refused := make([]string, len(all)), make([]string, len(all))
	var running sync.WaitGroup
	for i, limiter := range all {
		rules := []rule{{100, time.Second, false}}
		pushed, obeyed := limiter.wrap(s, rules, nothing), limiter.wrap(s, rules, nothing)
		running.Go(func() { most[i] = whole(mostInASecond(pushed)) })
		running.Go(func() { refused[i] = whole(wronglyRefused(obeyed)) })
	}
	running.Wait()
	row(append([]string{"most admitted in any second"}, most...)...)
	row(append([]string{"refused of 500 calls that keep to it"}, refused...)...)
}

// mostInASecond makes one call, waits until its second is nearly over, and then
// floods. Calls count as within a second only if the first began less than a
// second before the last ended.
func mostInASecond(h http.Handler) (most int) {
	c := newCaller(0)
	var began []time.Time
	call := func() {
		if before := time.Now(); c.call(h, "account", "") {
			for began = append(began, before); time.Since(began[0]) >= time.Second; {
				began = began[1:]
			}
			most = max(most, len(began))
		}
	}
	call()
	time.Sleep(950 * time.Millisecond)
	for range 3000 {
		for range 10 {
			call()
		}
		time.Sleep(time.Millisecond)
	}
	return most
}

// wronglyRefused sends five bursts of 100, each just over a second after the last.
func wronglyRefused(h http.Handler) (refused int) {
	c := newCaller(0)
	for range 5 {
		for range 100 {
			if !c.call(h, "account", "") {
				refused++
			}
		}
		time.Sleep(1020 * time.Millisecond)
	}
	return refused
}
