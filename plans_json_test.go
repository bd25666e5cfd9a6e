package planlimit_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

const growthFile = `{"growth": {"max_batch": 1000, "limits": [
  {"max": 100, "per": "second", "per_key": true},
  {"max": "unlimited", "per": "day", "keep": "35d"},
  {"max": 100000, "per": "month", "overage": true}]}}`

var growthPlans = planlimit.Plans{"growth": {MaxBatch: 1_000, Limits: limits{
	planlimit.PerSecond(100).PerKey(),
	planlimit.PerDay(planlimit.Unlimited).Keep(35 * 24 * time.Hour),
	planlimit.PerMonth(100_000).WithOverage(),
}}}

// fileOf returns a plan file with the plan "pro" of those limits.
func fileOf(limits string) string { return `{"pro": {"limits": [` + limits + `]}}` }

func TestPlanFileSpellings(t *testing.T) {
	edit := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(growthFile) }
	for name, file := range map[string]string{
		"as documented":      growthFile,
		"byte-order mark":    "\uFEFF" + growthFile,
		"CRLF":               edit("\n", "\r\n") + "\r\n",
		"case of values":     edit("second", "Second", "day", "DAY", "month", " Month ", "unlimited", "Unlimited", "35d", "35 D"),
		"case of fields":     edit(`"max"`, `"Max"`, "limits", "LIMITS", "per_key", "Per_Key"),
		"exponent":           edit("100000", "1e+05"),
		"fraction of zero":   edit("100000", "100000.0"),
		"quoted number":      edit("100000", `"100000"`),
		"second as a window": edit(`"second"`, `"1s"`),
		"days in hours":      edit("35d", "840h"),
		"unlimited overage":  edit(`"overage": true`, `"overage": "unlimited"`),
		"defaults spelt out": edit(`"per_key": true`, `"per_key": true, "shared": false, "overage": false, "name": "", "keep": null`),
		"schema":             edit(`{"growth"`, `{"$schema": "plans.schema.json", "growth"`),
	} {
		plans, err := planlimit.ParsePlans([]byte(file))
		assert.NoError(t, err, name)
		assert.Equal(t, growthPlans, plans, name)
	}
}

func TestLimitJSON(t *testing.T) {
	for text, limit := range map[string]planlimit.Limit{
		`{"max":8,"per":"concurrent","shared":true}`:                        planlimit.Concurrent(8).Shared(),
		`{"max":5,"per":"15m","group":"bulk","count_cost":true}`:            planlimit.PerWindow(5, 15*time.Minute).On("bulk").CountCost(),
		`{"max":5,"per":"24h","per_key":true}`:                              planlimit.PerWindow(5, 24*time.Hour).PerKey(),
		`{"max":0,"per":"day","name":"calls","overage":10,"keep":"36h"}`:    planlimit.PerDay(0).Named("calls").WithOverageCap(10).Keep(36 * time.Hour),
		`{"max":"unlimited","per":"month","label":"project","keep":"0d"}`:   planlimit.PerMonth(planlimit.Unlimited).Per("project").Keep(0),
		`{"max":9007199254740992,"per":"month","overage":true}`:             planlimit.PerMonth(1 << 53).WithOverage(),
		`{"max":50,"per":"hour","meter":"cents","unit":"EUR","decimals":2}`: planlimit.PerHour(50).Of("cents").Unit("EUR", 2),
	} {
		written, err := json.Marshal(limit)
		require.NoError(t, err)
		assert.Equal(t, text, string(written))
		var read planlimit.Limit
		require.NoError(t, json.Unmarshal(written, &read))
		assert.Equal(t, limit, read, text)
	}
	_, err := json.Marshal(planlimit.Limit{})
	assert.ErrorContains(t, err, "the zero Limit")
}

func TestBadPlanFiles(t *testing.T) {
	const day = `{"max": 1, "per": "day"}`
	for _, tt := range [][2]string{
		{"", "not JSON: line 1"},
		{fileOf(day + ",\n"), "not JSON: line 2"},
		{growthFile + "{}", "not JSON: line 4"},
		{"\xff\xfe{\x00}\x00", "in UTF-16: save them as UTF-8"},
		{"[]", "[] is not an object"},
		{"null", "there are no plans"},
		{"{}", "there are no plans"},
		{`{"pro": {}, "pro": {}}`, `plan "pro" appears twice`},
		{`{"pro": [1]}`, `plan "pro": [1] is not an object`},
		{`{"pro": {}}`, `plan "pro": it has no limits`},
		{`{"pro": {"limit": []}}`, `plan "pro": field "limit": it is unknown: use one of limits, max_batch`},
		{`{"pro": {"limits": {}}}`, `plan "pro": field "limits": {} is not a list`},
		{`{"pro": {"max_batch": "many"}}`, `plan "pro": field "max_batch": "many" is not a whole number`},
		{fileOf(day + `, 7`), `plan "pro": limit 2: 7 is not an object`},
		{fileOf(day + `, {"per": "month"}`), `plan "pro": limit 2 ("month"): the field "max" is missing`},
		{fileOf(`{"max": null, "per": "month"}`), `plan "pro": limit 1 ("month"): the field "max" is missing`},
		{fileOf(`{"max": 1, "name": "calls"}`), `plan "pro": limit 1 ("calls"): the field "per" is missing`},
		{fileOf(`{"max": 1, "per": "week"}`), `plan "pro": limit 1: field "per": "week" is not "second", "minute"`},
		{fileOf(`{"max": 1, "perkey": true, "per": "hour", "group": "bulk"}`), `plan "pro": limit 1 ("bulk-hour"): field "perkey": it is unknown`},
		{fileOf(`{"max": 1, "MAX": 2, "per": "day"}`), `plan "pro": limit 1 ("day"): field "MAX": it appears twice`},
		{fileOf(`{"max": 1.5, "per": "day"}`), `plan "pro": limit 1 ("day"): field "max": 1.5 is not a whole number`},
		{fileOf(`{"max": 1.000, "per": "day"}`), `field "max": 1.000 is not a whole number without separators`},
		{fileOf(`{"max": "1,000", "per": "day"}`), `field "max": "1,000" is not a whole number without separators`},
		{fileOf(`{"max": 1e30, "per": "day"}`), `field "max": 1e30 is not a whole number`},
		{fileOf(`{"max": -1, "per": "day"}`), `plan "pro": limit "day": the amount is -1`},
		{fileOf(`{"max": 1, "per": "day", "overage": "yes"}`), `limit 1 ("day"): field "overage": "yes" is not true, false or a whole number`},
		{fileOf(`{"max": 1, "per": "day", "keep": 35}`), `limit 1 ("day"): field "keep": 35 is not a duration`},
		{fileOf(`{"max": 1, "per": "month", "keep": "12m"}`), `field "keep": "12m" is not a time to keep periods for: write months as days`},
		{fileOf(`{"max": 1, "per": "1M"}`), `field "per": "1M" is not "second"`},
		{fileOf(`{"max": 1, "per": "day", "per_key": "yes"}`), `limit 1 ("day"): field "per_key": "yes" is not true or false`},
		{fileOf(`{"max": 1, "per": "day", "meter": 7}`), `limit 1 ("day"): field "meter": 7 is not text`},
		{fileOf(`{"max": 1, "per": "day", "decimals": 0.5}`), `limit 1 ("day"): field "decimals": 0.5 is not a whole number`},
		{fileOf(`{"max": 1, "per": "second", "overage": true}`), `plan "pro": limit "second": a rolling limit cannot have overage`},
	} {
		plans, err := planlimit.ParsePlans([]byte(tt[0]))
		assert.ErrorContains(t, err, tt[1], tt[0])
		assert.Nil(t, plans)
	}
}

func TestPlansWithinOtherJSON(t *testing.T) {
	config := struct{ Plans planlimit.Plans }{planlimit.DefaultPlans()}
	require.NoError(t, json.Unmarshal([]byte(`{"Plans": `+growthFile+`}`), &config))
	assert.Equal(t, growthPlans, config.Plans, "no plan of the old table stays")

	assert.ErrorContains(t, json.Unmarshal([]byte(`{"Plans": {"pro": {"limit": []}}}`), &config), `plan "pro": field "limit"`)
	assert.Equal(t, growthPlans, config.Plans, "an error changes nothing")
}

// randomLimit returns a valid limit that shares its name and meter with no other id's.
func randomLimit(random *rand.Rand, id int) planlimit.Limit {
	maybe := func() bool { return random.IntN(2) == 0 }
	amount := func() int64 {
		return []int64{0, random.Int64N(1_000), random.Int64N(1 << 53), 1 << 53, planlimit.Unlimited}[random.IntN(5)]
	}
	duration := func() time.Duration {
		unit := []time.Duration{time.Millisecond + 1, time.Second, time.Minute, time.Hour, 24 * time.Hour}[random.IntN(5)]
		return unit * time.Duration(1+random.IntN(366))
	}
	kind := random.IntN(4)
	concurrent, quota := kind == 0, kind >= 2
	l := limits{
		planlimit.Concurrent(amount()), planlimit.PerWindow(amount(), duration()),
		planlimit.PerDay(amount()), planlimit.PerMonth(amount()),
	}[kind]
	word := fmt.Sprint("w_", id)
	if maybe() {
		l = l.Named(word)
	} else {
		l = l.On(word)
	}
	if maybe() {
		l = l.Per("project")
	}
	if maybe() {
		l = l.PerKey()
	} else if !quota && maybe() {
		l = l.Shared()
	}
	if !concurrent && maybe() {
		l = l.Of(word)
	}
	if !concurrent && maybe() {
		l = l.CountCost()
	}
	if quota && maybe() {
		l = l.WithOverageCap(amount())
	}
	if quota && maybe() {
		l = l.Keep(duration() * time.Duration(random.IntN(3)))
	}
	if maybe() {
		l = l.Unit(`<"€">`, random.IntN(16))
	}
	return l
}

func assertRoundTrip(t *testing.T, plans planlimit.Plans) {
	t.Helper()
	file, err := json.Marshal(plans)
	require.NoError(t, err)
	read, err := planlimit.ParsePlans(file)
	require.NoError(t, err, "%s", file)
	require.Equal(t, plans, read, "%s", file)
}

func TestPlansRoundTrip(t *testing.T) {
	assertRoundTrip(t, planlimit.DefaultPlans())
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		plans := planlimit.Plans{}
		for id := range 1 + random.IntN(12) {
			name := []string{"pro", "Pro", " pro", `"größer" <b>`, "", "$schema"}[random.IntN(6)]
			plans[name] = planlimit.Plan{
				Limits:   append(plans[name].Limits, randomLimit(random, id)),
				MaxBatch: random.IntN(2) * random.IntN(1<<31-1),
			}
		}
		assertRoundTrip(t, plans)
	}
}

// FuzzParsePlans checks that whatever is accepted can serve, and is written back without loss.
func FuzzParsePlans(f *testing.F) {
	f.Add([]byte(growthFile))
	f.Add([]byte("\uFEFF" + fileOf(`{"max": 1e3, "per": "15M", "meter": "cents", "unit": "EUR", "decimals": 2, "shared": true}`)))
	f.Add([]byte(fileOf(`{"max": "8", "per": "concurrent", "label": "project", "group": "bulk", "name": "slots"}`)))
	f.Add([]byte(fileOf(`{"max": 0, "per": "month", "overage": 10, "keep": "1.5h"}, {"max": 1.0, "per": "7d", "count_cost": true}`)))
	f.Fuzz(func(t *testing.T, file []byte) {
		plans, err := planlimit.ParsePlans(file)
		if err != nil {
			require.Nil(t, plans)
			require.True(t, strings.HasPrefix(err.Error(), "planlimit: "), err)
			return
		}
		assertRoundTrip(t, plans)
		lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil)
		require.NoError(t, err)
		for name := range plans {
			_, err := lim.Usage(t.Context(), planlimit.Caller{Account: "acme", Plan: name})
			require.NoError(t, err)
		}
	})
}
