package main

import (
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

func TestAPI(t *testing.T) {
	api, err := newAPI(planlimit.WithClock(func() time.Time { return time.Date(2028, 1, 10, 12, 0, 0, 0, time.UTC) }))
	require.NoError(t, err)
	for _, step := range []struct {
		method, path, key string
		status            int
		monthLeft         string
	}{
		{"GET", "/healthz", "", 200, ""},
		{"GET", "/v1/hello", "sk_wrong", 401, ""},
		{"GET", "/v1/hello", "sk_free", 200, "999"},
		{"GET", "/v1/report", "sk_free", 200, "989"},
		{"POST", "/v1/import", "sk_free", 200, "988"},
		{"POST", "/v1/import", "sk_free", 429, "988"},
		{"POST", "/v1/import", "sk_growth", 200, "99999"},
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(step.method, step.path, strings.NewReader(`{"records":[1,2]}`))
		r.Header.Set("X-API-Key", step.key)
		api.ServeHTTP(w, r)
		assert.Equal(t, step.status, w.Code, "%+v", step)
		assert.Equal(t, step.monthLeft, w.Header().Get("X-RateLimit-Remaining-Month"), "%+v", step)
	}
}
