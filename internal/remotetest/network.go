package remotetest

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/ledger"
)

// A link is a store behind a proxy, with the account "acme" at one call.
type link struct {
	*testing.T
	target  Target
	proxy   *testserver.Proxy
	store   Store
	service *Service
	direct  *Service // a replica that faults do not reach
}

const linkQuota = 10

func newLink(t *testing.T, target Target) *link {
	l := &link{T: t, target: target}
	l.store, l.proxy = target.Proxied(t)
	l.service = NewService(t, l.store, planlimit.PerHour(2*linkQuota).PerKey(), planlimit.PerMonth(linkQuota))
	l.direct = l.service.On(target.Store(t))
	require.Equal(t, http.StatusOK, l.service.Status("acme"))
	return l
}

func (l *link) breakNextWrite(fault testserver.Fault) { l.proxy.Once(fault, l.target.Write...) }

// timeOutOn makes a request that meets the fault and times out. Half a second is
// ample for sending it, and well short of when a store gives up on a reply.
func (l *link) timeOutOn(fault testserver.Fault) {
	l.breakNextWrite(fault)
	require.Equal(l, http.StatusServiceUnavailable, l.service.With(planlimit.WithStoreTimeout(500*time.Millisecond)).Status("acme"))
	AwaitFault(l.T, l.proxy)
}

// settlesAt closes the store, so that nothing more can arrive, and checks what
// each of acme's limits has counted.
func (l *link) settlesAt(want int64) {
	l.Helper()
	l.direct.AwaitUsed("acme", int(want))
	require.NoError(l, l.store.Close())
	caller := Caller("acme")
	caller.Key = "acme"
	usage, err := l.direct.Usage(l.Context(), caller)
	require.NoError(l, err)
	require.Len(l, usage, 2)
	for _, u := range usage {
		assert.Equal(l, want, u.Used, u.Limit)
	}
}

type rule struct {
	says  string
	check func(*link)
}

var networkRules = []rule{
	{"a write that arrives after its repeat counts once", func(l *link) {
		l.breakNextWrite(testserver.HoldCommand)
		require.Equal(l, http.StatusOK, l.service.Status("acme"))
		l.proxy.Release()
		l.settlesAt(2)
	}},
	{"a write that arrives after later ones counts once", func(l *link) {
		l.breakNextWrite(testserver.HoldCommand)
		require.Equal(l, Statuses{http.StatusOK: 3}, l.service.Statuses("acme", 3))
		l.proxy.Release()
		l.settlesAt(4)
	}},
	{"Close lists every amount that it could not write", closeListsLosses},
	{"a key that hangs up does not hurt the account's others", hangUpsStayWithTheirKey},
	{"a lost reply is served and counted once", servedOnceDespite(testserver.DropReply)},
	{"a stalled reply is served and counted once", servedOnceDespite(testserver.StallReply)},
	{"a lost command is served and counted once", servedOnceDespite(testserver.DropCommand)},
	{"lost replies for many accounts count what was served", faultsUnderLoad},
	{"an adjustment whose reply is lost is applied once", func(l *link) {
		require.Equal(l, Statuses{http.StatusOK: 4}, l.service.Statuses("acme", 4))
		l.breakNextWrite(testserver.DropReply)
		require.NoError(l, l.store.Adjust(l.Context(), l.direct.Refund("acme", 2)))
		require.True(l, l.proxy.Fired())
		assert.Equal(l, 3, l.direct.Used("acme"))
	}},
	{"an adjustment outlasts an outage", func(l *link) {
		require.Equal(l, Statuses{http.StatusOK: 4}, l.service.Statuses("acme", 4))
		l.proxy.Down()
		ctx, cancel := context.WithTimeout(l.Context(), 500*time.Millisecond)
		defer cancel()
		require.ErrorIs(l, l.store.Adjust(ctx, l.direct.Refund("acme", 2)), ledger.ErrPending)
		l.proxy.Up()
		l.direct.AwaitUsed("acme", 3)
		require.NoError(l, l.store.Close())
		assert.Equal(l, 3, l.direct.Used("acme"))
	}},
	{"an admission that comes after the timeout is given back", func(l *link) {
		l.timeOutOn(testserver.StallReply)
		require.NoError(l, l.store.Close())
		l.settlesAt(1)
	}},
	{"an admission is given back when the server returns", func(l *link) {
		l.timeOutOn(testserver.DropAndDown)
		l.direct.AwaitUsed("acme", 2)
		time.Sleep(2500 * time.Millisecond) // longer than any one attempt
		l.proxy.Up()
		l.settlesAt(1)
	}},
	{"a client that hangs up is not charged", func(l *link) {
		ctx, hangUp := context.WithCancel(l.Context())
		defer hangUp()
		l.breakNextWrite(testserver.DropAndDown)
		status := make(chan int, 1)
		go func() { status <- l.service.Get(ctx, "acme").Code }()
		AwaitFault(l.T, l.proxy)
		require.Equal(l, 2, l.direct.Used("acme"))
		hangUp()
		assert.Equal(l, http.StatusServiceUnavailable, <-status)
		l.proxy.Up()
		l.settlesAt(1)
	}},
	{"a decision that timed out unsent is never applied", func(l *link) {
		l.proxy.Silence()
		require.Equal(l, Statuses{http.StatusServiceUnavailable: 3}, l.service.Hasty().Statuses("other", 3))
		l.proxy.Up()
		require.NoError(l, l.store.Close())
		months, err := l.direct.Months("other")
		require.NoError(l, err)
		assert.Empty(l, months, "a charge that was given back would have left its period")
	}},
	{"a server that hangs up gives 503s until it is back", outage((*testserver.Proxy).Down)},
	{"a silent server gives 503s until it is back", outage((*testserver.Proxy).Silence)},
	{"a flood is refused without the server", floodStaysLocal},
	{"an API key reaches no store, log or body", keyStaysSecret},
}

func closeListsLosses(l *link) {
	const accounts = 100
	l.timeOutOn(testserver.DropAndDown)
	for i := range accounts {
		require.ErrorIs(l, l.store.Adjust(expired(l.T), Month(l.service.Name, strconv.Itoa(i), anchor, 999)), ledger.ErrPending)
	}

	err := l.store.Close()
	var lost *ledger.LostError
	require.ErrorAs(l, err, &lost)
	want, got := map[string]int64{"acme": -1}, map[string]int64{}
	for i := range accounts {
		want[strconv.Itoa(i)] = 999
		assert.ErrorContains(l, err, fmt.Sprintf(`account "%d", month until`, i))
	}
	for _, lost := range slices.Concat(lost.Unsent, lost.Unconfirmed) {
		got[lost.Account] += lost.Used
	}
	assert.Equal(l, want, got)
	assert.False(l, slices.ContainsFunc(lost.Unsent, func(l ledger.Lost) bool { return l.Account == "acme" }), "its reply was lost")
}

func expired(t *testing.T) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	return ctx
}

func hangUpsStayWithTheirKey(l *link) {
	l.proxy.SetDelay(5 * time.Millisecond)
	s := NewService(l.T, l.store, planlimit.PerHour(1e9).PerKey(), planlimit.PerMonth(1e9))
	hasty := StartLoad(l.T, 4, func(i int) int {
		ctx, hangUp := context.WithTimeout(l.Context(), time.Duration(2+3*i)*time.Millisecond)
		defer hangUp()
		return s.Get(ctx, "acme.hasty").Code
	})
	hasty.Await(http.StatusServiceUnavailable, 10)
	assert.Equal(l, Statuses{http.StatusOK: 30}, s.With(planlimit.WithStoreTimeout(2*time.Second)).Statuses("acme.patient", 30))
	served := 30 + hasty.Stop()[http.StatusOK]
	require.NoError(l, l.store.Close())
	assert.Equal(l, served, s.On(l.target.Store(l.T)).Used("acme"))
}

func servedOnceDespite(fault testserver.Fault) func(*link) {
	return func(l *link) {
		l.breakNextWrite(fault)
		require.Equal(l, http.StatusOK, l.service.Status("acme"))
		require.True(l, l.proxy.Fired())
		l.settlesAt(2)
	}
}

func faultsUnderLoad(l *link) {
	const accounts, clients = 6, 12
	s := NewService(l.T, l.store, planlimit.PerHour(1e9).PerKey(), planlimit.PerMonth(1e9))
	hasty := s.With(planlimit.WithStoreTimeout(300 * time.Millisecond))
	var served [accounts]atomic.Int64
	load := StartLoad(l.T, clients, func(i int) int {
		status := hasty.Status(fmt.Sprint(i%accounts, ".", i))
		if status == http.StatusOK {
			served[i%accounts].Add(1)
		}
		return status
	})
	for _, fault := range []testserver.Fault{testserver.DropAndDown, testserver.DropReply, testserver.DropCommand, testserver.DropAndDown} {
		load.Await(http.StatusOK, 50)
		l.breakNextWrite(fault)
		AwaitFault(l.T, l.proxy)
		if fault == testserver.DropAndDown {
			load.Await(http.StatusServiceUnavailable, 1) // by when the driver has stopped repeating the write
			l.proxy.Up()
		}
	}
	load.Stop()
	require.NoError(l, l.store.Close())
	direct := s.On(l.target.Store(l.T))
	for i := range served {
		assert.EqualValues(l, served[i].Load(), direct.Used(strconv.Itoa(i)), "account %d", i)
	}
}

func outage(begin func(*testserver.Proxy)) func(*link) {
	return func(l *link) {
		begin(l.proxy)
		fastest := time.Hour
		for range 5 {
			began := time.Now()
			response := l.service.Hasty().Get(l.Context(), "acme")
			took := time.Since(began)
			require.Equal(l, http.StatusServiceUnavailable, response.Code)
			assert.Equal(l, "1", response.Header().Get("Retry-After"))
			assert.Less(l, took, 3*time.Second, "the socket's timeout was awaited")
			fastest = min(fastest, took)
		}
		assert.Less(l, fastest, 600*time.Millisecond)

		l.proxy.Up()
		Await(l.T, "recovery", func() bool { return l.service.Status("acme") == http.StatusOK })
		l.settlesAt(2)
	}
}

func floodStaysLocal(l *link) {
	const flood = 1000
	require.Equal(l, Statuses{http.StatusOK: linkQuota - 1}, l.service.Statuses("acme", linkQuota-1))
	commands := l.proxy.Watch("acme")
	require.Equal(l, Statuses{http.StatusForbidden: flood}, l.service.Statuses("acme", flood))
	assert.Positive(l, commands.Load())
	assert.Less(l, commands.Load(), int64(flood/10))

	for i := range int64(flood) {
		caller := Caller("acme")
		caller.Key = fmt.Sprint("key", i)
		d, err := l.service.Decide(l.Context(), caller, planlimit.Cost(1+i%9))
		require.NoError(l, err)
		require.Equal(l, planlimit.CodeQuotaExceeded, d.Code)
	}
	assert.Less(l, commands.Load(), int64(flood/4), "with varying costs and keys too")

	require.NoError(l, l.direct.Credit(l.Context(), Caller("acme"), "month", 1))
	time.Sleep(time.Second)
	assert.Equal(l, http.StatusOK, l.service.Status("acme"), "another replica's credit shows within a second")

	require.Equal(l, Statuses{http.StatusForbidden: 20}, l.service.Statuses("acme", 20))
	require.NoError(l, l.service.SetPlans(planlimit.Plans{"plan": {Limits: []planlimit.Limit{planlimit.PerMonth(99)}}}))
	assert.Equal(l, http.StatusOK, l.service.Status("acme"), "a changed limit applies at once")
}

func keyStaysSecret(l *link) {
	const marker = "MARKER-OF-THE-KEY"
	output, err := os.Create(filepath.Join(l.TempDir(), "output"))
	require.NoError(l, err)
	defer output.Close()
	logger := slog.New(slog.NewTextHandler(output, nil))
	store := l.target.open(l.T, l.target.Source(l.proxy.Addr), logger)
	s := NewService(l.T, store, planlimit.PerHour(1).PerKey(), planlimit.PerMonth(2)).With(planlimit.WithLogger(logger))
	get := func(s *Service, key string, want int) {
		response := s.Get(l.Context(), "acme."+marker+key)
		require.Equal(l, want, response.Code)
		require.NoError(l, response.Header().Write(output))
		_, err := response.Body.WriteTo(output)
		require.NoError(l, err)
	}
	sent := l.proxy.Watch(marker)
	get(s, "1", http.StatusOK)
	get(s, "1", http.StatusTooManyRequests)
	get(s, "2", http.StatusOK)
	get(s, "3", http.StatusForbidden)
	l.proxy.Down()
	get(s.Hasty(), "4", http.StatusServiceUnavailable)
	l.proxy.Up()

	written, err := os.ReadFile(output.Name())
	require.NoError(l, err)
	assert.Contains(l, string(written), "level=ERROR")
	assert.NotContains(l, string(written), marker)
	assert.Zero(l, sent.Load())
}
