package recordstore_test

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"maps"
	"slices"
	"sync"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/recordstore"
)

// A mapDB is the least that a database can be: a map, with a mutex for a transaction.
type mapDB struct {
	mu      sync.Mutex
	records table
}

func (db *mapDB) Swap(_ context.Context, b *recordstore.Batch) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	return b.Apply(db.records)
}

func (db *mapDB) List(_ context.Context, p recordstore.Page) ([]recordstore.Record, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	byKey := func(r recordstore.Record, k recordstore.Key) int {
		return cmp.Or(cmp.Compare(r.Limiter, k.Limiter), cmp.Compare(r.Account, k.Account), cmp.Compare(r.Part, k.Part))
	}
	all := slices.SortedFunc(maps.Values(db.records), func(a, b recordstore.Record) int { return byKey(a, b.Key) })
	from, _ := slices.BinarySearchFunc(all, p.From, byKey)
	return all[from:min(from+p.Size, len(all))], nil
}

type table map[recordstore.Key]recordstore.Record

func (t table) Load(keys []recordstore.Key) (values []string, err error) {
	for _, key := range keys {
		values = append(values, t[key].Value)
	}
	return values, nil
}

func (t table) Save(records []recordstore.Record) error {
	for _, r := range records {
		if t[r.Key] = r; r.Value == "" {
			delete(t, r.Key)
		}
	}
	return nil
}

func Example() {
	store := recordstore.New(&mapDB{records: table{}}, recordstore.Options{})
	defer store.Close()

	plans := planlimit.Plans{"free": {Limits: []planlimit.Limit{planlimit.PerMonth(2)}}}
	limiter, err := planlimit.New(store, plans, nil)
	if err != nil {
		log.Print(err)
		return
	}
	for range 3 {
		d, err := limiter.Decide(context.Background(), planlimit.Caller{Account: "acme", Plan: "free"})
		fmt.Println(d.Allowed, err)
	}
	// Output:
	// true <nil>
	// true <nil>
	// false <nil>
}
