// Package storetest checks that a [planlimit.Store] keeps the rules written on
// that interface. It runs on planlimit's own stores, and on yours:
//
//	func TestStore(t *testing.T) {
//		storetest.Run(t, func(t *testing.T) planlimit.Store { return openStore(t) })
//	}
package storetest

import (
	"crypto/rand"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

// Run runs the suite. open returns a store, which it closes through t.Cleanup.
// The store need not be empty, since every test has a limiter name of its own.
func Run(t *testing.T, open func(t *testing.T) planlimit.Store) {
	for _, r := range slices.Concat(
		rollingRules, quotaRules, accountRules, billingRules, subscriptionRules, eventRules,
		meterRules, holdRules, jobRules, grantRules, labelRules, lifeRules, copyRules, modelRules,
	) {
		t.Run(r.says, func(t *testing.T) {
			f := &fixture{T: t, store: open(t), name: rand.Text()}
			f.set("2028-01-10T12:00:00Z")
			r.check(f)
		})
	}
}

type rule struct {
	says  string
	check func(*fixture)
}

// A fixture is a store, a limiter name and a clock that stands still.
type fixture struct {
	*testing.T
	store planlimit.Store
	name  string
	nanos atomic.Int64
}

func (f *fixture) Now() time.Time          { return time.Unix(0, f.nanos.Load()).UTC() }
func (f *fixture) set(rfc3339 string)      { f.nanos.Store(f.time(rfc3339).UnixNano()) }
func (f *fixture) advance(d time.Duration) { f.nanos.Add(int64(d)) }

func (f *fixture) time(rfc3339 string) time.Time {
	t, err := time.Parse(time.RFC3339, rfc3339)
	require.NoError(f, err)
	return t
}
