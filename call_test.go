package planlimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/planlimit/planlimit"
)

// For tests that need no rig: a handler, a fixed caller and time, and a client.

var hello = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })

func onPlan(plan string) planlimit.Identify {
	return always(planlimit.Caller{Account: "acme", Plan: plan})
}

func january10() time.Time { return time.Date(2028, time.January, 10, 12, 0, 0, 0, time.UTC) }

func call(h http.Handler, path, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, path, strings.NewReader(body)))
	return w
}
