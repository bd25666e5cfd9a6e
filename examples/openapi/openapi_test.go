package openapi_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pb33f/libopenapi"
	validator "github.com/pb33f/libopenapi-validator"
	"github.com/pb33f/libopenapi/datamodel"
	v3 "github.com/pb33f/libopenapi/datamodel/high/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/ledger"
)

const components = "../../docs/openapi.yaml"

func load(t *testing.T, path string) (validator.Validator, *v3.Document) {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	document, err := libopenapi.NewDocumentWithConfiguration(text, &datamodel.DocumentConfiguration{BasePath: ".", AllowFileReferences: true})
	require.NoError(t, err)
	model, err := document.BuildV3Model()
	require.NoError(t, err)
	v, problems := validator.NewValidator(document)
	require.Empty(t, problems)
	_, invalid := v.ValidateDocument()
	require.Empty(t, invalid)
	return v, &model.Model
}

// A scenario is a way to get a response: that to the second of two requests.
type scenario struct {
	code   planlimit.Code
	limits []planlimit.Limit
	route  []planlimit.RouteOption
	grants []planlimit.Grant
	err    error // from Identify
	store  planlimit.Store
	body   string
}

func list[T any](items ...T) []T { return items }

var (
	tokens = list(planlimit.Use("input_tokens", 5))
	batch  = list(planlimit.Batch(planlimit.JSONArray("")))
	job    = planlimit.HoldFor(time.Minute) // whose holds outlast the first request
	plenty = list(planlimit.PerSecond(100))
)

var scenarios = map[string]scenario{
	"admitted": {
		limits: list(planlimit.PerSecond(9), planlimit.PerDay(2), planlimit.PerMonth(9), planlimit.Concurrent(9), planlimit.PerMonth(9).Of("input_tokens")),
		grants: []planlimit.Grant{{ID: "a", Limit: "month", Amount: 9}, {ID: "b", Limit: "input_tokens-month", Amount: 9}},
		route:  tokens,
	},
	"rolling":      {code: planlimit.CodeRateLimited, limits: list(planlimit.PerMinute(1))},
	"meter":        {code: planlimit.CodeRateLimited, limits: list(planlimit.PerMinute(9).Of("input_tokens")), route: tokens},
	"shared":       {code: planlimit.CodeRateLimited, limits: list(planlimit.PerMinute(1).Shared())},
	"held":         {code: planlimit.CodeRateLimited, limits: list(planlimit.PerMonth(9).Of("input_tokens")), route: list(planlimit.Reserve("input_tokens", 5), job)},
	"concurrency":  {code: planlimit.CodeConcurrencyLimit, limits: list(planlimit.Concurrent(1)), route: list(job)},
	"day":          {code: planlimit.CodeDailyLimit, limits: list(planlimit.PerDay(1))},
	"month":        {code: planlimit.CodeQuotaExceeded, limits: list(planlimit.PerMonth(1))},
	"credit":       {code: planlimit.CodeQuotaExceeded, limits: list(planlimit.PerMonth(0)), grants: []planlimit.Grant{{ID: "a", Limit: "month", Amount: 1}}},
	"never":        {code: planlimit.CodeNotAllowed, limits: list(planlimit.PerDay(0))},
	"no key":       {code: planlimit.CodeMissingKey, limits: plenty, err: planlimit.ErrMissingKey},
	"wrong key":    {code: planlimit.CodeInvalidKey, limits: plenty, err: planlimit.ErrInvalidKey},
	"large batch":  {code: planlimit.CodeBatchTooLarge, limits: plenty, route: batch, body: "[1,2,3]"},
	"bad batch":    {code: planlimit.CodeInvalidBatch, limits: plenty, route: batch, body: "[1,"},
	"bad request":  {code: planlimit.CodeInvalidRequest, limits: plenty, route: list(planlimit.PerRequest(noModel))},
	"outage":       {code: planlimit.CodeUnavailable, limits: plenty, store: downStore{}},
	"failed":       {code: planlimit.CodeInternal, limits: plenty, err: errors.New("the database is down")},
	"its own code": {code: "SUSPENDED", limits: plenty, err: &planlimit.Refusal{Status: http.StatusPaymentRequired, Code: "SUSPENDED"}},
}

func noModel(*http.Request) ([]planlimit.RouteOption, error) { return nil, errors.New("name a model") }

type downStore struct{ planlimit.Store }

func (downStore) Charge(context.Context, *ledger.Request) (bool, error) {
	return false, errors.New("the store is down")
}

var formats = map[string][]planlimit.Option{
	"/default": nil,
	"/problem": {planlimit.WithFormat(planlimit.ProblemFormat)},
	"/expand":  {planlimit.WithFormat(planlimit.ExpandFormat)},
}

// An exchange is a real response, kept so that it can be read again and changed.
type exchange struct {
	path   string
	status int
	header http.Header
	body   string
}

func (s scenario) run(t *testing.T, path string) (x exchange) {
	if s.store == nil {
		s.store = planlimit.NewMemoryStore()
	}
	lim, err := planlimit.New(s.store, planlimit.Plans{"plan": {Limits: s.limits, MaxBatch: 2}},
		func(*http.Request) (planlimit.Caller, error) {
			return planlimit.Caller{Account: "acme", Plan: "plan", Grants: s.grants}, s.err
		},
		append(list(
			planlimit.WithHeaders(planlimit.XHeaders|planlimit.IETFHeaders),
			planlimit.WithClock(func() time.Time { return time.Date(2028, time.January, 2, 0, 0, 0, 0, time.UTC) }),
			planlimit.WithLogger(slog.New(slog.DiscardHandler)),
		), formats[path]...)...)
	require.NoError(t, err)
	server := httptest.NewServer(lim.Route(s.route...)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	defer server.Close()
	for range 2 {
		resp, err := server.Client().Post(server.URL+path, "application/json", strings.NewReader(s.body))
		require.NoError(t, err)
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, errors.Join(err, resp.Body.Close()))
		x = exchange{path, resp.StatusCode, resp.Header, string(body)}
	}
	return x
}

func (x exchange) problems(v validator.Validator) (problems []string) {
	resp := &http.Response{StatusCode: x.status, Header: x.header, Body: io.NopCloser(strings.NewReader(x.body))}
	_, invalid := v.ValidateHttpResponse(httptest.NewRequest(http.MethodPost, x.path, nil), resp)
	for _, problem := range invalid {
		problems = append(problems, problem.Error())
	}
	return problems
}

func TestRealResponsesAreAsDescribed(t *testing.T) {
	v, service := load(t, "service.yaml")
	headersOf := func(path, status string) (names []string) {
		for name := range service.Paths.PathItems.GetOrZero(path).Post.Responses.Codes.GetOrZero(status).Headers.KeysFromOldest() {
			names = append(names, http.CanonicalHeaderKey(name))
		}
		return names
	}
	for path := range formats {
		sent := map[string]bool{}
		for name, s := range scenarios {
			t.Run(path+"/"+name, func(t *testing.T) {
				x := s.run(t, path)
				assert.Empty(t, x.problems(v), "%+v", x)
				assert.Equal(t, s.code == "", x.status == http.StatusOK)
				if path != "/expand" {
					assert.Contains(t, x.body, s.code)
				}
				for name := range x.header {
					sent[name] = true
				}
			})
		}
		described := slices.Concat(headersOf(path, "4XX"), headersOf("/tokens", "200"), list("Date", "Content-Type", "Content-Length"))
		assert.ElementsMatch(t, described, slices.Collect(maps.Keys(sent)), "the headers of %s", path)
	}
	assert.Empty(t, scenarios["admitted"].run(t, "/tokens").problems(v))
}

func TestWrongResponsesAreNot(t *testing.T) {
	v, _ := load(t, "service.yaml")
	for name, spoil := range map[string]func(*exchange){
		"a field more":       func(x *exchange) { x.body = `{"more":1,` + x.body[1:] },
		"no fields":          func(x *exchange) { x.body = `{}` },
		"no request id":      func(x *exchange) { x.header.Del("X-Request-Id") },
		"a negative count":   func(x *exchange) { x.header.Set("X-RateLimit-Remaining", "-1") },
		"two counts":         func(x *exchange) { x.header.Set("X-RateLimit-Remaining", "99, 4999") },
		"an unquoted policy": func(x *exchange) { x.header.Set("RateLimit-Policy", "minute;q=1") },
	} {
		for path := range formats {
			x := scenarios["rolling"].run(t, path)
			spoil(&x)
			assert.NotEmpty(t, x.problems(v), "%s with %s", path, name)
		}
	}
}

func TestEveryCodeIsListedWithItsStatus(t *testing.T) {
	_, document := load(t, components)
	table := document.Components.Schemas.GetOrZero("Code").Schema().Description
	source, err := os.ReadFile("../../refusal.go")
	require.NoError(t, err)
	codes := regexp.MustCompile(`Code = "(\w+)"`).FindAllStringSubmatch(string(source), -1)
	require.NotEmpty(t, codes)

	statuses := map[string]int{}
	for _, s := range scenarios {
		statuses[string(s.code)] = s.run(t, "/default").status
	}
	for _, code := range codes {
		assert.Contains(t, table, fmt.Sprintf("| %d | %s |", statuses[code[1]], code[1]))
	}
}
