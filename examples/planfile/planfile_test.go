package planfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/planlimit/planlimit"
)

func compile(t *testing.T, fragment string) *jsonschema.Schema {
	t.Helper()
	schema, err := jsonschema.NewCompiler().Compile("../../docs/plans.schema.json" + fragment)
	require.NoError(t, err)
	return schema
}

func validate(t *testing.T, schema *jsonschema.Schema, file []byte) error {
	t.Helper()
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(file))
	require.NoError(t, err, "%s", file)
	return schema.Validate(document)
}

func TestYAML(t *testing.T) {
	file, err := os.ReadFile("plans.yaml")
	require.NoError(t, err)
	plans, err := ParseYAML(file)
	require.NoError(t, err)
	assert.Equal(t, planlimit.Plans{
		"free": {Limits: []planlimit.Limit{planlimit.PerSecond(20).PerKey(), planlimit.PerMonth(1_000)}},
		"growth": {MaxBatch: 1_000, Limits: []planlimit.Limit{
			planlimit.PerSecond(100).PerKey(),
			planlimit.PerDay(planlimit.Unlimited).Keep(100 * 24 * time.Hour),
			planlimit.PerMonth(100_000).WithOverage(),
			planlimit.PerMonth(50_000_000).Of("usd_micros").Unit("USD", 6),
		}},
	}, plans)

	asJSON, err := yaml.YAMLToJSON(file)
	require.NoError(t, err)
	assert.NoError(t, validate(t, compile(t, ""), asJSON))

	written, err := yaml.Marshal(plans)
	require.NoError(t, err)
	again, err := ParseYAML(written)
	require.NoError(t, err)
	assert.Equal(t, plans, again)

	_, err = ParseYAML(append(file, "free: {}\n"...))
	assert.ErrorContains(t, err, `"free" already set`)
}

func TestSchemaHasEveryField(t *testing.T) {
	for definition, file := range map[string]string{
		"plan":  `{"pro": {"?": 1}}`,
		"limit": `{"pro": {"limits": [{"?": 1}]}}`,
	} {
		fields := slices.Sorted(maps.Keys(compile(t, "#/definitions/"+definition).Properties))
		_, err := planlimit.ParsePlans([]byte(file))
		require.Error(t, err)
		_, known, _ := strings.Cut(err.Error(), "use one of ")
		assert.Equal(t, known, strings.Join(fields, ", "))
	}
}

// The parser also takes other spellings, such as "Month", which an editor may as well flag.
func TestSchemaAgreesWithParser(t *testing.T) {
	const limits = `"limits": [{"max": 1, "per": "day"}]`
	files := []string{
		`{}`, `[]`, `{"pro": {}}`, `{"pro": 1}`, `{"pro": {"limits": []}}`, `{"pro": {"limits": [1]}}`,
		`{"pro": {"limits": [{"max": 1}]}}`, `{"pro": {"limits": [{"per": "day"}]}}`,
		`{"$schema": "plans.schema.json", "pro": {` + limits + `}}`, `{"pro": {"price": 5, ` + limits + `}}`,
	}
	for _, n := range []string{"0", "1000", "1e3", "9007199254740992", `"unlimited"`, "-1", "1.5", "true", `"many"`} {
		files = append(files, `{"pro": {"max_batch": `+n+`, `+limits+`}}`, `{"pro": {"limits": [{"per": "day", "max": `+n+`}]}}`)
	}
	fields := []string{
		`"name": "calls"`, `"name": "batch"`, `"name": "a b"`, `"group": "bulk"`, `"group": 1`,
		`"meter": "input_tokens"`, `"meter": "a/b"`, `"label": "project"`, `"label": "größe"`,
		`"per_key": true`, `"per_key": false`, `"per_key": 1`, `"shared": true`, `"shared": false`,
		`"count_cost": true`, `"count_cost": false`, `"overage": true`, `"overage": false`, `"overage": 0`,
		`"overage": 10`, `"overage": "unlimited"`, `"overage": -1`, `"overage": 9007199254740993`,
		`"keep": "35d"`, `"keep": "36h"`, `"keep": "0d"`, `"keep": "long"`, `"keep": 35`, `"keep": "12m"`, `"keep": "0.5h"`,
		`"unit": "USD"`, `"unit": "` + strings.Repeat("x", 33) + `"`, `"decimals": 15`, `"decimals": 6.0`, `"decimals": 16`, `"burst": 5`,
	}
	for _, per := range []string{"second", "minute", "hour", "day", "month", "concurrent", "1h30m", "1.5s", "500ms", "7d", "week", "1M", "1d12h"} {
		for i, a := range fields {
			for _, b := range fields[:i] {
				if name, _, _ := strings.Cut(a, ":"); !strings.HasPrefix(b, name) {
					files = append(files, fmt.Sprintf(`{"pro": {"limits": [{"max": 1, "per": %q, %s, %s}]}}`, per, a, b))
				}
			}
		}
	}

	schema, accepted := compile(t, ""), 0
	for _, file := range files {
		plans, err := planlimit.ParsePlans([]byte(file))
		invalid := validate(t, schema, []byte(file))
		require.Equal(t, err == nil, invalid == nil, "%s\nparser: %v\nschema: %v", file, err, invalid)
		if err == nil {
			accepted++
			written, err := json.Marshal(plans)
			require.NoError(t, err)
			require.NoError(t, validate(t, schema, written), "%s is written as %s", file, written)
		}
	}
	assert.Greater(t, accepted, 500)
	assert.Greater(t, len(files)-accepted, 500)
}
