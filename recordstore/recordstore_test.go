package recordstore_test

import (
	"context"
	"errors"
	"math"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/remotetest"
	"github.com/planlimit/planlimit/ledger"
	"github.com/planlimit/planlimit/recordstore"
	"github.com/planlimit/planlimit/storetest"
)

// A hookedDB lets a test get between a store and its database.
type hookedDB struct {
	mapDB
	onSwap func(b *recordstore.Batch, swap func() error) error
	onList func()
}

func newDB() *hookedDB { return &hookedDB{mapDB: mapDB{records: table{}}} }

func (db *hookedDB) Swap(ctx context.Context, b *recordstore.Batch) error {
	swap := func() error { return db.mapDB.Swap(ctx, b) }
	if db.onSwap != nil {
		return db.onSwap(b, swap)
	}
	return swap()
}

func (db *hookedDB) List(ctx context.Context, p recordstore.Page) ([]recordstore.Record, error) {
	if db.onList != nil {
		defer db.onList()
	}
	return db.mapDB.List(ctx, p)
}

func open(t *testing.T, db recordstore.DB) *recordstore.Store {
	store := recordstore.New(db, recordstore.Options{})
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

func adjust(t *testing.T, store *recordstore.Store, charges ...ledger.Charge) []ledger.Count {
	t.Helper()
	r := &ledger.Request{Account: "acme", Now: time.Now().Unix(), Charges: charges, Counts: make([]ledger.Count, len(charges))}
	require.NoError(t, store.Adjust(t.Context(), r))
	return r.Counts
}

// hour is a charge to a quota for the hour from now, kept for a further hour.
func hour(label string, amount int64) ledger.Charge {
	now := time.Now().Unix()
	return ledger.Charge{Name: "hour", Label: label, Amount: amount, Max: ledger.Unlimited, Start: now, End: now + 3600, Keep: 3600}
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) planlimit.Store { return open(t, newDB()) })
}

func TestLostBatches(t *testing.T) {
	errLost := errors.New("connection reset")
	for name, applied := range map[string]bool{"a lost reply": true, "a batch that arrives after its repeat": false} {
		t.Run(name, func(t *testing.T) {
			db := newDB()
			var late func() error
			db.onSwap = func(_ *recordstore.Batch, swap func() error) error {
				if late != nil {
					return swap()
				}
				if late = swap; applied {
					assert.NoError(t, swap())
				}
				return errLost
			}
			store := open(t, db)
			assert.EqualValues(t, 5, adjust(t, store, hour("", 5))[0].Used)
			if !applied {
				assert.ErrorIs(t, late(), recordstore.ErrConflict)
			}
			assert.EqualValues(t, 5, adjust(t, store, hour("", 0))[0].Used)
		})
	}
}

func TestDecisionsStaySmall(t *testing.T) {
	bytesWith := func(n int) (bytes int) {
		synctest.Test(t, func(t *testing.T) {
			db := newDB()
			store := open(t, db)
			request := func(i int) {
				id := strconv.Itoa(1e6 + i)
				adjust(t, store, hour(id, 1),
					ledger.Charge{Kind: ledger.Hold, Name: "concurrent", Amount: 1, Window: time.Minute},
					ledger.Charge{Kind: ledger.Hold, Name: "job:", Label: "job " + id, Amount: 1, Window: time.Hour},
					ledger.Charge{Kind: ledger.Grant, Name: "grant:", Label: id, Amount: 1})
			}
			for i := range n {
				request(i)
			}
			db.onSwap = func(b *recordstore.Batch, swap func() error) error {
				for _, s := range b.Changes[0].Steps {
					bytes += len(s.Old) + len(s.Value)
				}
				return swap()
			}
			request(n)
		})
		return bytes
	}
	assert.InEpsilon(t, bytesWith(10), bytesWith(5000), 0.1, "with 10 and with 5,000 labels, holds, jobs and grants")
}

func TestPruning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDB()
		store := open(t, db)
		for i := range 1200 {
			adjust(t, store, hour(strconv.Itoa(i), 1), ledger.Charge{Kind: ledger.Hold, Name: "job:", Label: "job " + strconv.Itoa(i), Amount: 1, Window: time.Minute})
		}
		adjust(t, store, ledger.Charge{Kind: ledger.Grant, Label: "gift", Amount: 1})
		after := func(d time.Duration) int {
			time.Sleep(d)
			records, _ := db.List(t.Context(), recordstore.Page{From: recordstore.Key{Account: "acme"}, Size: 1e4})
			return len(records)
		}
		assert.Equal(t, 1201, after(5*time.Minute), "the jobs have lapsed")
		assert.Equal(t, 1, after(2*time.Hour), "a grant is kept for good")
	})
}

func TestOnlyLiveRecordsAreRemembered(t *testing.T) {
	for window, remembered := range map[time.Duration]bool{time.Second: false, time.Hour: true} {
		synctest.Test(t, func(t *testing.T) {
			db := newDB()
			store := open(t, db)
			adjust(t, store, ledger.Charge{Kind: ledger.Window, Name: "rate", Amount: 1, Window: window})
			read := ledger.Charge{Kind: ledger.Window, Name: "rate", Window: window}
			adjust(t, store, read)
			time.Sleep(5 * time.Minute)
			synctest.Wait()
			var guess string
			db.onSwap = func(b *recordstore.Batch, swap func() error) error {
				guess = b.Changes[0].Steps[0].Old
				return swap()
			}
			adjust(t, store, read)
			assert.Equal(t, remembered, guess != "", "five minutes after a call with a window of %v", window)
		})
	}
}

func TestPeriodThatClosesDuringAListingComesOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDB()
		store := open(t, db)
		adjust(t, store, hour("", 7))
		for i := range 600 { // so that closed periods are on the second page
			adjust(t, store, ledger.Charge{Kind: ledger.Grant, Label: strconv.Itoa(i), Amount: 1})
		}
		time.Sleep(10 * time.Second)
		synctest.Wait()
		db.onList = func() {
			db.onList = nil
			subscribed := hour("", 1)
			subscribed.Anchor = subscribed.Start
			adjust(t, store, subscribed)
		}
		var used []int64
		for p, err := range store.Periods(t.Context(), ledger.Query{Through: math.MaxInt64}) {
			require.NoError(t, err)
			used = append(used, p.Used)
		}
		assert.Equal(t, []int64{7}, used)
	})
}

func TestPeriodThatClosesDuringAnEraseIsErased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDB()
		store := open(t, db)
		adjust(t, store, hour("", 7))
		time.Sleep(10 * time.Second)
		synctest.Wait()
		db.onList = func() {
			db.onList = nil
			subscribed := hour("", 1)
			subscribed.Anchor = subscribed.Start
			adjust(t, store, subscribed)
		}
		require.NoError(t, store.Erase(t.Context(), "", "acme"))
		records, _ := db.List(t.Context(), recordstore.Page{From: recordstore.Key{Account: "acme"}, Size: 1})
		assert.Empty(t, records)
	})
}

func TestFirstDecisionIsAtTheDatabasesTime(t *testing.T) {
	db := newDB()
	db.onSwap = func(b *recordstore.Batch, swap func() error) error {
		b.Now = time.Now().AddDate(-1, 0, 0)
		return swap()
	}
	_, err := open(t, db).Charge(t.Context(), remotetest.Month("", "acme", time.Now(), 1))
	assert.ErrorContains(t, err, "clock", "a host that is a year ahead opens no period")
}

func TestUnfitNamesAreRejected(t *testing.T) {
	db := newDB()
	store := open(t, db)
	for name, spoil := range map[string]func(*ledger.Request){
		"no account":            func(r *ledger.Request) { r.Account = "" },
		"a newline":             func(r *ledger.Request) { r.Account = "a\nb" },
		"bad UTF-8":             func(r *ledger.Request) { r.Limiter = "\xff" },
		"a semicolon in a name": func(r *ledger.Request) { r.Charges[0].Name = "a;b" },
		"a NUL in a label":      func(r *ledger.Request) { r.Charges[0].Label = "\x00" },
	} {
		r := remotetest.Month("", "acme", time.Now(), 1)
		spoil(r)
		_, err := store.Charge(t.Context(), r)
		assert.ErrorIs(t, err, ledger.ErrRejected, name)
		assert.ErrorIs(t, store.Adjust(t.Context(), r), ledger.ErrRejected, name)
	}
	assert.ErrorIs(t, store.Erase(t.Context(), "", ""), ledger.ErrRejected, "which would be every account")
	records, _ := db.List(t.Context(), recordstore.Page{Size: 1})
	assert.Empty(t, records)
}
