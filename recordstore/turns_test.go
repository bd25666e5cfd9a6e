package recordstore_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/planlimit/planlimit/recordstore"
)

// A countingTx counts its loads.
type countingTx struct {
	table
	loads *int
}

func (tx countingTx) Load(keys []recordstore.Key) ([]string, error) {
	*tx.loads++
	return tx.table.Load(keys)
}

func TestATurnLoadsTheLabelsOfEarlierOnesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, loads := newDB(), 0
		db.onSwap = func(b *recordstore.Batch, _ func() error) error {
			if !b.Contended {
				return recordstore.ErrConflict
			}
			time.Sleep(10 * time.Millisecond) // in line
			return b.Apply(countingTx{db.records, &loads})
		}
		store := open(t, db)
		turn := func(labels ...string) int {
			loads = 0
			var requests sync.WaitGroup
			for _, label := range labels {
				requests.Go(func() { adjust(t, store, hour(label, 1)) })
				time.Sleep(time.Millisecond)
			}
			requests.Wait()
			return loads
		}
		assert.Equal(t, 2, turn("search", "export"), "the second request has joined during the wait")
		assert.Equal(t, 1, turn("search", "export"))
		assert.Equal(t, 1, turn("import", "search", "export"))
	})
}

func TestWhenAnAccountTakesTurns(t *testing.T) {
	for name, c := range map[string]struct {
		trip              time.Duration
		requests          int
		contested         bool // another replica writes before each turn
		losses, nextTurns int
	}{
		"near the database, after 12 losses":           {time.Millisecond, 1, true, 12, 0},
		"far from it, after 25 ms of losing":           {20 * time.Millisecond, 1, true, 3, 0},
		"sooner, and for longer, if requests pile up":  {time.Millisecond, 2, true, 6, 1},
		"but not once the other replicas have left it": {time.Millisecond, 2, false, 6, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			db, losses, turns := newDB(), 0, 0
			store, other := open(t, db), open(t, &db.mapDB)
			db.onSwap = func(b *recordstore.Batch, swap func() error) error {
				time.Sleep(c.trip)
				switch {
				case b.Contended && c.contested:
					adjust(t, other, hour("label", 1))
					fallthrough
				case b.Contended:
					turns++
				case turns == 0:
					losses++
					return nil // without applying it
				}
				return swap()
			}
			var requests sync.WaitGroup
			for range c.requests {
				requests.Go(func() { adjust(t, store, hour("label", 1)) })
				synctest.Wait()
			}
			requests.Wait()
			adjust(t, store, hour("label", 1))
			assert.Equal(t, []int{c.losses, c.nextTurns}, []int{losses, turns - 1}, name)
		})
	}
}

func TestAnAccountThatSpoilsABatchStaysAloneForASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, alone := newDB(), []bool{}
		db.onSwap = func(b *recordstore.Batch, swap func() error) error {
			if alone = append(alone, b.Contended); len(alone) == 1 {
				return recordstore.ErrConflict
			}
			return swap()
		}
		store := open(t, db)
		for range 3 {
			adjust(t, store, hour("", 1))
			time.Sleep(600 * time.Millisecond)
		}
		assert.Equal(t, []bool{false, true, true, false}, alone)
	})
}
