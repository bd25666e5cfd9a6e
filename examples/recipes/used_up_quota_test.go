package recipes_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/planlimit/planlimit"
)

// To test your handlers with a used-up quota, set the usage. A clock that stands still
// keeps the month from ending in mid-test, and makes the headers the same each time.
func Example_usedUpQuota() {
	caller := planlimit.Caller{Account: "acme", Plan: "free"}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.DefaultPlans(),
		func(*http.Request) (planlimit.Caller, error) { return caller, nil },
		planlimit.WithClock(func() time.Time { return time.Date(2028, time.January, 31, 23, 0, 0, 0, time.UTC) }))
	if err != nil {
		panic(err)
	}
	if err := lim.SetUsage(context.Background(), caller, "month", 999); err != nil { // of 1,000
		panic(err)
	}

	api := lim.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for range 2 {
		w := httptest.NewRecorder()
		api.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code, w.Header().Values("Retry-After"))
	}
	// Output:
	// 200 []
	// 403 [3600]
}
