package memory

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/ledger"
)

const day = 24 * time.Hour

var start = time.Date(2028, 1, 10, 0, 0, 0, 0, time.UTC)

// A client uses a store under one name, on one clock.
type client struct {
	t     *testing.T
	store *Store
	name  string
	now   time.Time
	real  bool // now stands for the store's own clock, rather than a replaced one
}

func newClient(t *testing.T, store *Store) *client { return &client{t: t, store: store, now: start} }

func (c *client) Now() time.Time { return c.now }

func (c *client) request(account string, key int, charges ...ledger.Charge) *ledger.Request {
	r := &ledger.Request{
		Limiter: c.name, Account: account, Key: ledger.Key{1, byte(key), byte(key >> 8)},
		Now: c.now.Unix(), Charges: charges, Counts: make([]ledger.Count, len(charges)),
	}
	if !c.real {
		r.Clock = c
	}
	return r
}

// charge returns what the first charge's counter has then used.
func (c *client) charge(account string, key int, charges ...ledger.Charge) int64 {
	r := c.request(account, key, charges...)
	_, err := c.store.Charge(r, c.now.UnixNano())
	assert.NoError(c.t, err)
	return r.Counts[0].Used
}

// idle lets d pass, and then sends enough other traffic to sweep the store.
func (c *client) idle(d time.Duration) {
	c.now = c.now.Add(d)
	for range 200 {
		c.charge("reader", 0, ledger.Charge{Kind: ledger.Window, Name: "second", Window: time.Second})
	}
}

func perKey(window time.Duration) ledger.Charge {
	return ledger.Charge{Kind: ledger.Window, Name: window.String(), PerKey: true, Amount: 1, Max: ledger.Unlimited, Window: window}
}

func (c *client) today(name string, keep time.Duration) ledger.Charge {
	midnight := c.now.Truncate(day)
	return ledger.Charge{
		Name: name, Amount: 1, Max: ledger.Unlimited,
		Start: midnight.Unix(), End: midnight.Add(day).Unix(), Keep: int64(keep.Seconds()),
	}
}

// stored returns every period in the store, even those past their time.
func (c *client) stored() (all []ledger.Period) {
	for p, err := range c.store.Periods(c.t.Context(), ledger.Query{Limiter: c.name, Through: math.MaxInt64}) {
		require.NoError(c.t, err)
		all = append(all, p)
	}
	return all
}

// acme returns the account of that name, or nil.
func (c *client) acme() *account {
	sh, hash := c.store.locate("acme")
	if found := sh.find(hash, c.name, "acme"); found != nil {
		return found.account
	}
	return nil
}

func TestIDsOfEveryLengthStayApartAndSurviveSweeps(t *testing.T) {
	c := newClient(t, New(1_000))
	var ids []string
	for n := range 256 {
		ids = append(ids, strings.Repeat("a", n)+"b")
		c.charge(ids[n], 0, c.today("day", 0))
	}
	c.idle(time.Hour)
	var listed []string
	for _, p := range c.stored() {
		listed = append(listed, p.Account)
		assert.EqualValues(t, 2, c.charge(p.Account, 0, c.today("day", 0)))
	}
	assert.ElementsMatch(t, ids, listed)
}

func TestSweepDropsOnlyWhatHasExpired(t *testing.T) {
	for name, realClock := range map[string]bool{"own clock": true, "replaced clock": false} {
		t.Run(name, func(t *testing.T) {
			c := newClient(t, New(10_000))
			c.real = realClock
			for i := range 3_000 {
				c.charge(strconv.Itoa(i), 0, perKey([]time.Duration{time.Second, time.Hour}[i%2]))
			}
			c.idle(time.Minute)
			assert.EqualValues(t, 1_500, c.store.accounts.Load())
			for i := 1; i < 3_000; i += 2 {
				require.EqualValues(t, 2, c.charge(strconv.Itoa(i), 0, perKey(time.Hour)))
			}

			c.idle(time.Hour)
			assert.Zero(t, c.store.accounts.Load())
			for i := range c.store.shards {
				assert.Empty(t, c.store.shards[i].hashes)
			}
		})
	}
}

func TestSweepOfAnAccountWithManyKeys(t *testing.T) {
	c := newClient(t, New(1))
	for key := range 5_000 {
		c.charge("acme", key, perKey(time.Second), c.today("day", 0))
	}
	c.charge("acme", 7, perKey(time.Hour))

	c.now = c.now.Add(time.Minute)
	c.charge("acme", 0, c.today("day", 0))
	assert.Greater(t, len(c.acme().more.counters), 5_000-2*sweepStep, "one request does a bounded share")
	c.idle(0)
	assert.Len(t, c.acme().more.counters, 1)
	assert.EqualValues(t, 2, c.charge("acme", 7, perKey(time.Hour)))

	c.idle(2 * time.Hour)
	assert.Nil(t, c.acme().more)
	assert.EqualValues(t, 5_002, c.charge("acme", 0, c.today("day", 0)))
}

func TestKeyKeepsItsCountWhenTheInlineLogFallsFree(t *testing.T) {
	c := newClient(t, New(1))
	c.charge("acme", 1, perKey(time.Minute))
	c.idle(30 * time.Second)
	c.charge("acme", 2, perKey(time.Minute))
	c.idle(30 * time.Second)
	assert.EqualValues(t, 2, c.charge("acme", 2, perKey(time.Minute)))
	assert.EqualValues(t, 1, c.charge("acme", 1, perKey(time.Minute)))
}

func TestClosedPeriodsGoWhenTheirTimeIsUp(t *testing.T) {
	c := newClient(t, New(1))
	for range 3 {
		c.charge("acme", 0, c.today("a", 5*day), c.today("b", 5*day), c.today("not-inline", 5*day))
		c.idle(day)
	}
	for _, want := range []int{9, 9, 9, 6, 3, 0} {
		assert.Len(t, c.stored(), want, "on %v", c.now)
		c.idle(day)
	}
	assert.Zero(t, c.store.accounts.Load())
}

func TestAClockExpiresOnlyItsOwnState(t *testing.T) {
	store := New(10)
	live, slow, fast := newClient(t, store), newClient(t, store), newClient(t, store)
	live.real, slow.name, fast.name = true, "slow", "fast"
	for _, c := range []*client{live, slow, fast} {
		c.charge("acme", 0, perKey(time.Minute), c.today("day", 0))
	}

	fast.idle(1_000 * day)
	assert.Nil(t, fast.acme())
	assert.EqualValues(t, 2, live.charge("acme", 0, perKey(time.Minute)))

	live.idle(1_000 * day)
	assert.Nil(t, live.acme())
	assert.EqualValues(t, 2, slow.charge("acme", 0, perKey(time.Minute)))
	assert.EqualValues(t, 2, slow.charge("acme", 0, slow.today("day", 0)))
}

func TestAnOvertakenReadingIsNotAClockSteppingBack(t *testing.T) {
	c := newClient(t, New(1))
	c.real = true
	c.charge("acme", 0, perKey(time.Minute))
	c.now = start.Add(-time.Second)
	c.charge("acme", 0, perKey(time.Minute))
	c.now = start.Add(time.Minute - 1)
	assert.EqualValues(t, 3, c.charge("acme", 0, perKey(time.Minute)))
}

func TestAdjustmentsPassTheCap(t *testing.T) {
	c := newClient(t, New(1))
	c.charge("known", 0, c.today("day", 0))
	_, err := c.store.Charge(c.request("new", 0, c.today("day", 0)), 0)
	require.ErrorContains(t, err, "full at 1 accounts")
	c.store.Adjust(c.request("new", 0, c.today("day", 0)))
	assert.Len(t, c.stored(), 2)
}

func TestSweepsAndListingsLoseNoConcurrentCharge(t *testing.T) {
	const workers, rounds = 4, 500
	store := New(1 << 20)
	var wg sync.WaitGroup
	for w := range workers {
		wg.Go(func() {
			c := newClient(t, store)
			c.real = true
			for i := range rounds {
				c.now = c.now.Add(time.Second)
				c.charge(fmt.Sprint("one-off", w, i), i, perKey(time.Second))
				c.charge("acme", i, c.today("day", 0), perKey(time.Second))
				if i%50 == 0 {
					assert.Len(t, c.stored(), 1)
				}
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, workers*rounds, newClient(t, store).stored()[0].Used)
}
