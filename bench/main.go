// Command bench measures planlimit beside other limiters, and prints Markdown
// tables. Run nothing else on the machine meanwhile.
//
//	go run . [-rounds n] [-only regexp] [-alone] [-for duration] [-cpuprofile file] [suite ...]
//
// Without a suite it runs middleware, memory and accuracy, which need only Go.
// The others are features, meters, scale, redis, sql, network, copy, wrk and soak.
// For example, 200 callers on any number of replicas, with PostgreSQL 1 ms away:
//
//	go run . -only 'PostgreSQL: 1 ms, 200/' network
package main

import (
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"
)

var suites = map[string]func(*scope){
	"middleware": middlewareSuite,
	"memory":     memorySuite,
	"accuracy":   accuracySuite,
	"features":   featureSuite,
	"scale":      scaleSuite,
	"redis":      redisSuite,
	"sql":        sqlSuite,
	"network":    networkSuite,
	"meters":     meterSuite,
	"copy":       copySuite,
	"wrk":        wrkSuite,
	"soak":       soakSuite,
}

var (
	only       = flag.String("only", "", "run only the rows whose name matches this `regexp`")
	rounds     = flag.Int("rounds", 1, "measure this `many` times by turns, and report medians")
	alone      = flag.Bool("alone", false, "leave out the peers, as for a profile")
	remoteRun  = flag.Duration("for", time.Second, "measure each row on a server for this `long`")
	soakFor    = flag.Duration("soak", time.Minute, "run the soak for this `long`")
	cpuProfile = flag.String("cpuprofile", "", "write a CPU profile to this `file`")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	names := flag.Args()
	if len(names) == 0 {
		names = []string{"middleware", "memory", "accuracy"}
	}
	for _, name := range names {
		if suites[name] == nil {
			log.Fatalf("no suite %q: choose from %v", name, slices.Sorted(maps.Keys(suites)))
		}
	}
	if *cpuProfile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*cpuProfile))))
		defer pprof.StopCPUProfile()
	}
	fmt.Printf("%s on %s/%s, %d cores\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	for _, name := range names {
		within(suites[name])
	}
}

// A scope owns servers and stores, as a test does.
type scope struct{ cleanups []func() }

// within runs f, and then cleans up after it even if it fails.
func within(f func(*scope)) {
	s := new(scope)
	defer func() {
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
	}()
	f(s)
}

func (s *scope) Helper()                           {}
func (s *scope) Cleanup(f func())                  { s.cleanups = append(s.cleanups, f) }
func (s *scope) Fatalf(format string, args ...any) { log.Panicf(format, args...) }
func (s *scope) Skipf(format string, args ...any)  { log.Panicf(format, args...) }

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func wanted(name string) bool { return regexp.MustCompile(*only).MatchString(name) }

// table starts a table, whose lines row prints.
func table(title string, columns ...string) {
	fmt.Printf("\n%s\n\n", title)
	row(columns...)
	row(slices.Repeat([]string{"---"}, len(columns))...)
}

func row(cells ...string) { fmt.Printf("| %s |\n", strings.Join(cells, " | ")) }

// whole formats n with commas between thousands.
func whole[N int | int64 | float64](n N) string {
	digits := fmt.Sprintf("%.0f", float64(n))
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func times(ratio float64) string { return fmt.Sprintf("%.2fx", ratio) }
