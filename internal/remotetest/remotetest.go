// Package remotetest holds the tests that every remote store must pass when its
// network, its server or its own process fails, and the helpers that the stores'
// other tests share.
package remotetest

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/testserver"
)

// A Store is a remote store.
type Store interface {
	planlimit.Store
	io.Closer
}

// An Open connects to source with a client at its defaults, and returns a store
// and that client.
type Open func(ctx context.Context, source string, logger *slog.Logger) (Store, io.Closer, error)

// A Target is where a store keeps its usage.
type Target struct {
	Open Open

	// File is the source of an embedded database. Other targets have a Server, and
	// Source gives the source for its address or a proxy's.
	File   string
	Server *testserver.Server
	Source func(addr string) string

	// Write is the proxy's triggers for the command with which a write to the
	// month's quota takes effect.
	Write []string
}

// Run runs the tests that apply to the target. It looks for leaked goroutines, so
// t must not be parallel.
func Run(t *testing.T, target Target) {
	run := func(name string, test func(*testing.T, Target)) {
		t.Run(name, func(t *testing.T) { test(t, target) })
	}
	run("Close finishes its work and leaves no goroutine", closeFinishes)
	run("a clock far from the server's is refused", skewIsRefused)
	run("three processes admit exactly the quota", processesShareQuota)
	run("a killed process has counted all that it served", killedProcessLosesNothing)
	run("three processes exceed no concurrency limit, budget or grant", processesShareHoldsAndGrants)
	run("a killed process's holds lapse unbilled", killedProcessFreesItsHolds)
	run("a long stream keeps its holds", longStreamKeepsItsHolds)
	if target.Server == nil {
		return
	}
	for _, rule := range slices.Concat(networkRules, holdRules) {
		t.Run(rule.says, func(t *testing.T) {
			t.Parallel()
			rule.check(newLink(t, target))
		})
	}
}

func (target Target) source() string {
	if target.Server == nil {
		return target.File
	}
	return target.Source(target.Server.Addr)
}

// Store opens a store that the test closes.
func (target Target) Store(t *testing.T) Store {
	t.Helper()
	return target.open(t, target.source(), quiet)
}

// Proxied is like [Target.Store], with a proxy on the way to the server. Its round
// trip is a millisecond, until the test sets another.
func (target Target) Proxied(t *testing.T) (Store, *testserver.Proxy) {
	t.Helper()
	proxy := target.proxy(t)
	return target.open(t, target.Source(proxy.Addr), quiet), proxy
}

func (target Target) proxy(t *testing.T) *testserver.Proxy {
	proxy := testserver.NewProxy(t, target.Server.Addr)
	proxy.SetDelay(time.Millisecond)
	return proxy
}

// distant returns a source that is a millisecond away, if the target has a server.
func (target Target) distant(t *testing.T) string {
	if target.Server == nil {
		return target.File
	}
	return target.Source(target.proxy(t).Addr)
}

func (target Target) open(t *testing.T, source string, logger *slog.Logger) Store {
	t.Helper()
	store, client, err := target.Open(t.Context(), source, logger)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errors.Join(store.Close(), client.Close())) })
	return store
}

// AwaitFault waits until the fault given to the proxy has happened.
func AwaitFault(t *testing.T, proxy *testserver.Proxy) {
	t.Helper()
	Await(t, "the fault", proxy.Fired)
}

// Await fails the test unless done reports true within half a minute.
func Await(t *testing.T, what string, done func() bool) {
	t.Helper()
	testserver.Await(t, what, func() error {
		if done() {
			return nil
		}
		return errors.New("it has not happened")
	})
}

var quiet = slog.New(slog.DiscardHandler)
