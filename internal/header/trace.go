package header

import (
	"net/http"

	"github.com/planlimit/planlimit/internal/tally"
)

// counted has no value, so it is never sent.
const counted = "Planlimit-Counted"

// markCounted leaves a trace in a response without limit headers, if its request is
// in a statement.
func markCounted(h http.Header, t *tally.Tally) {
	for i := range t.Charges {
		if t.Charges[i].Keep > 0 {
			h[counted] = nil
		}
	}
}

// Counted reports whether a limiter has counted the request with these response headers.
func Counted(h http.Header) bool {
	for name := range h {
		if name == counted || isLimit(name) {
			return true
		}
	}
	return false
}
