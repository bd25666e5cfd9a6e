package recipes_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/planlimit/planlimit"
)

// A refund gives back the quota. Rolling limits keep the call, so free 404s are no way
// to guess ids quickly. Headers go out before the refund, and the next response shows it.
func Example_notBillingNotFound() {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /books/1", func(http.ResponseWriter, *http.Request) {})
	store, plans, identify := planlimit.NewMemoryStore(), planlimit.DefaultPlans(), planlimit.ByAddress("free", planlimit.PeerAddress)

	free := func(status int) bool { return status == http.StatusNotFound || status >= 500 }
	api := planlimit.Middleware(store, plans, identify, planlimit.WithRefunds(free))(mux)

	for _, path := range []string{"/books/1", "/books/2", "/books/3", "/books/1"} {
		w := httptest.NewRecorder()
		api.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining-Month"))
	}
	// Output:
	// 200 999
	// 404 998
	// 404 998
	// 200 998
}
