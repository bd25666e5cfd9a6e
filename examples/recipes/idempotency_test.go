package recipes_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"

	"github.com/planlimit/planlimit"
)

// A replay costs nothing, so it gets its answer even if the first try took the last of
// the quota. The key alone earns nothing: the account must have a stored answer for it.
func Example_notBillingReplays() {
	plans := planlimit.Plans{"free": {Limits: []planlimit.Limit{planlimit.PerMonth(2)}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, planlimit.ByAddress("free", planlimit.PeerAddress))
	if err != nil {
		panic(err)
	}

	type replayID struct{ account, key string }
	var (
		mu     sync.Mutex
		orders int
		stored = map[replayID]int{} // in a service, a table with a unique index
	)
	idOf := func(r *http.Request) replayID {
		d, _ := planlimit.FromContext(r.Context())
		return replayID{d.Caller.Account, r.Header.Get("Idempotency-Key")}
	}
	isStored := func(id replayID) bool {
		mu.Lock()
		defer mu.Unlock()
		return stored[id] != 0
	}
	placeOnce := func(id replayID) (order int, replayed bool) {
		mu.Lock()
		defer mu.Unlock()
		if order, replayed = stored[id]; replayed {
			return order, true
		}
		if orders++; id.key != "" {
			stored[id] = orders
		}
		return orders, false
	}

	freeIfStored := lim.Route(planlimit.PerRequest(func(r *http.Request) ([]planlimit.RouteOption, error) {
		if isStored(idOf(r)) {
			return []planlimit.RouteOption{planlimit.Cost(0)}, nil
		}
		return nil, nil
	}))
	api := freeIfStored(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		order, replayed := placeOnce(idOf(r))
		// Two tries at once are both charged, and a stored answer may have just expired.
		cost := int64(1)
		if replayed {
			cost = 0
		}
		d, _ := planlimit.FromContext(r.Context())
		if err := d.Settle(r.Context(), cost); err != nil {
			log.Print(err)
		}
		w.Header().Set("Location", fmt.Sprint("/orders/", order))
	}))

	for _, key := range []string{"a", "a", "b", "b", "c"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/orders", nil)
		r.Header.Set("Idempotency-Key", key)
		api.ServeHTTP(w, r)
		fmt.Println(key, w.Code, w.Header().Values("Location"), w.Header().Get("X-RateLimit-Remaining-Month"))
	}
	// Output:
	// a 200 [/orders/1] 1
	// a 200 [/orders/1] 1
	// b 200 [/orders/2] 0
	// b 200 [/orders/2] 0
	// c 403 [] 0
}
