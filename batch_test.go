package planlimit_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

var (
	batchPlans = planlimit.Plans{"pro": {MaxBatch: 3, Limits: limits{
		planlimit.PerSecond(10), planlimit.PerMonth(100), planlimit.PerSecond(2).On("bulk"),
	}}}
	bulkRoute = []planlimit.RouteOption{planlimit.Group("bulk"), planlimit.Batch(planlimit.JSONArray("")), planlimit.MaxBody(16)}

	echoBody = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
)

func TestBatchIsOneCallAndStaysReadable(t *testing.T) {
	bothMounts(t, batchPlans, func(t *testing.T, g *rig, mount func(http.Handler, ...planlimit.RouteOption)) {
		mount(echoBody, bulkRoute...)
		const body = `[1,2,"16 bytes"]`
		assert.Equal(t, body, g.post(body).Body.String())
		for _, limit := range []string{"second", "bulk-second", "month"} {
			g.assertUsed(limit, 1, 0)
		}
	})
}

func TestRefusedBatchSpendsNoQuotaButCountsAsACall(t *testing.T) {
	const tooLong = "[1,             2]"
	tests := []struct {
		name    string
		body    func() io.Reader
		status  int
		code    planlimit.Code
		message string
	}{
		{"too many records", textBody("[1,2,3,4]"), 413, planlimit.CodeBatchTooLarge, "has 4 records, and your plan allows 3"},
		{"too long", textBody(tooLong), 413, planlimit.CodeBatchTooLarge, "larger than 16 bytes"},
		{"too long and chunked", func() io.Reader { return io.MultiReader(strings.NewReader(tooLong)) }, 413, planlimit.CodeBatchTooLarge, "larger than 16 bytes"},
		{"too long for other middleware", func() io.Reader { return http.MaxBytesReader(nil, io.NopCloser(strings.NewReader("[1]")), 2) }, 413, planlimit.CodeBatchTooLarge, "larger than 2 bytes"},
		{"malformed", textBody(`[1,"]`), 400, planlimit.CodeInvalidBatch, "malformed JSON at byte 5"},
		{"empty", textBody(""), 400, planlimit.CodeInvalidBatch, "unexpected end of JSON input"},
		{"cut short", func() io.Reader { return iotest.ErrReader(io.ErrUnexpectedEOF) }, 400, planlimit.CodeInvalidBatch, "could not be read"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			bothMounts(t, batchPlans, func(t *testing.T, g *rig, mount func(http.Handler, ...planlimit.RouteOption)) {
				mount(echoBody, bulkRoute...)
				w := g.send(httptest.NewRequest(http.MethodPost, "/", tt.body()))
				assert.Contains(t, assertRefusal(t, w, tt.status, tt.code), tt.message)
				assert.Equal(t,
					fields{"Limit": "2", "Remaining": "1", "Reset": unixText(noon.Add(time.Second)), "Limit-Month": "100", "Remaining-Month": "100"},
					limitFields(w))
				g.assertUsed("second", 1, 0)
				g.assertUsed("month", 0, 0)
			})
		})
	}
}

func textBody(s string) func() io.Reader { return func() io.Reader { return strings.NewReader(s) } }

func TestBatchIsReadOnlyAfterTheRateCheck(t *testing.T) {
	bothMounts(t, batchPlans, func(t *testing.T, g *rig, mount func(http.Handler, ...planlimit.RouteOption)) {
		mount(echoBody, bulkRoute...)
		g.post("[]")
		g.post("[]")
		body := strings.NewReader("[1,2,3,4]")
		assertRefusal(t, g.send(httptest.NewRequest(http.MethodPost, "/", body)), 429, planlimit.CodeRateLimited)
		assert.EqualValues(t, body.Size(), body.Len())
	})
}

func TestBatchDefaultsAndOverride(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(100)))
	g.handler = g.Route(planlimit.Batch(func(body []byte) (int, error) { return len(body), nil }))(answerOK)
	assert.Equal(t, 200, g.post(strings.Repeat("x", 10_000)).Code)
	assert.Equal(t, 413, g.post(strings.Repeat("x", 10_001)).Code)

	g.caller.Overrides = []planlimit.Override{{Limit: "batch", Max: planlimit.Unlimited}}
	assert.Equal(t, 200, g.post(strings.Repeat("x", 10_001)).Code)
	assert.Contains(t, g.post(strings.Repeat("x", 16<<20+1)).Body.String(), "larger than 16777216 bytes")
}

var jsonArrays = []struct {
	field, body string
	records     int
	problem     string
}{
	{"", ` [1, [2, 3], {"a": [4]}, "5,6", null] `, 5, ""},
	{"", `[]`, 0, ""},
	{"", `null`, 0, ""},
	{"items", `{"other": [1, 2, 3], "items": [1, 2]}`, 2, ""},
	{"items", `{"ITEMS": [1, 2]}`, 2, ""},
	{"items", `{"itemſ": [1, 2]}`, 2, ""},
	{"items", `{"\u0069tems": [1, 2]}`, 2, ""},
	{"items", `{"items": [1], "Items": [1, 2, 3]}`, 3, ""},
	{"items", `{"items": [1, 2, 3], "items": [1]}`, 1, ""},
	{"items", `{"items": [1, 2, 3], "items": null}`, 0, ""},
	{"items", `{"nested": {"items": [1]}}`, 0, ""},
	{"-", `{"-": [1]}`, 1, ""},
	{"", `{}`, 0, "must be an array"},
	{"items", `[1]`, 0, `an object whose field "items" is an array`},
	{"items", `{"items": "1"}`, 0, `an object whose field "items" is an array`},
	{"", `[1] [2, 3]`, 0, "malformed JSON at byte 5"},
	{"", `[1,]`, 0, "malformed JSON at byte 4"},
	{"", "\uFEFF[1]", 0, "byte-order mark"},
}

func TestJSONArray(t *testing.T) {
	for _, tt := range jsonArrays {
		records, err := planlimit.JSONArray(tt.field)([]byte(tt.body))
		assert.Equal(t, tt.records, records, tt.body)
		if tt.problem == "" {
			assert.NoError(t, err, tt.body)
		} else {
			assert.ErrorContains(t, err, tt.problem, tt.body)
		}
	}
}

// FuzzJSONArray holds the count equal to what a handler would decode.
func FuzzJSONArray(f *testing.F) {
	for _, tt := range jsonArrays {
		f.Add([]byte(tt.body))
	}
	countWhole, countItems := planlimit.JSONArray(""), planlimit.JSONArray("items")
	f.Fuzz(func(t *testing.T, body []byte) {
		agree := func(count planlimit.RecordCounter, decodeErr error, decoded *[]json.RawMessage) {
			records, err := count(body)
			require.Equal(t, decodeErr == nil, err == nil, "decoding gave %v, and counting %v", decodeErr, err)
			if err == nil {
				require.Len(t, *decoded, records)
			}
		}
		var whole []json.RawMessage
		agree(countWhole, json.Unmarshal(body, &whole), &whole)
		var object struct {
			Items []json.RawMessage `json:"items"`
		}
		agree(countItems, json.Unmarshal(body, &object), &object.Items)
	})
}
