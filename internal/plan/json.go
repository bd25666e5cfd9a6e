package plan

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/planlimit/planlimit/internal/text"
	"github.com/planlimit/planlimit/ledger"
)

const unlimited = "unlimited"

// MarshalJSON writes s as it stands in a plan file, less what is the default.
func (s Spec) MarshalJSON() ([]byte, error) {
	if s.Kind == 0 {
		return nil, errors.New("planlimit: the zero Limit has no JSON")
	}
	out := struct {
		Max       json.RawMessage `json:"max"`
		Per       string          `json:"per"`
		Name      string          `json:"name,omitzero"`
		Group     string          `json:"group,omitzero"`
		Meter     string          `json:"meter,omitzero"`
		Label     string          `json:"label,omitzero"`
		PerKey    bool            `json:"per_key,omitzero"`
		Shared    bool            `json:"shared,omitzero"`
		CountCost bool            `json:"count_cost,omitzero"`
		Overage   json.RawMessage `json:"overage,omitzero"`
		Keep      string          `json:"keep,omitzero"`
		Unit      string          `json:"unit,omitzero"`
		Decimals  int             `json:"decimals,omitzero"`
	}{
		Max: amountJSON(s.Max, strconv.Quote(unlimited)), Per: s.period(), Name: s.Name, Group: s.Group, Meter: s.Meter, Label: s.Label,
		PerKey: s.PerKey, Shared: s.Shared, CountCost: s.CountsCost && !s.IsQuota() && s.Meter == "", Unit: s.Unit, Decimals: s.Decimals,
	}
	if s.MaxOverage != 0 {
		out.Overage = amountJSON(s.MaxOverage, "true")
	}
	if s.Keep != namedPeriods[out.Per].Keep {
		if out.Keep = strings.Replace(s.Keep.String(), "h0m0s", "h", 1); s.Keep%Day == 0 {
			out.Keep = fmt.Sprintf("%dd", s.Keep/Day)
		}
	}
	return json.Marshal(out)
}

func amountJSON(n int64, ifUnlimited string) json.RawMessage {
	if n == ledger.Unlimited {
		return json.RawMessage(ifUnlimited)
	}
	return strconv.AppendInt(nil, n, 10)
}

// UnmarshalJSON is the inverse of [Spec.MarshalJSON].
func (s *Spec) UnmarshalJSON(data []byte) error {
	var read Spec
	var per Spec
	var keep *time.Duration
	var hasMax bool
	err := readFields(data, fields{
		"max":        func(v value) (err error) { hasMax = true; read.Max, err = v.amount(); return err },
		"per":        func(v value) (err error) { per, err = v.period(); return err },
		"overage":    func(v value) (err error) { read.MaxOverage, err = v.overage(); return err },
		"keep":       func(v value) (err error) { keep, err = v.keep(); return err },
		"name":       into(&read.Name, "text"),
		"group":      into(&read.Group, "text"),
		"meter":      into(&read.Meter, "text"),
		"label":      into(&read.Label, "text"),
		"unit":       into(&read.Unit, "text"),
		"decimals":   func(v value) error { n, err := v.amount(); read.Decimals = int(min(n, math.MaxInt32)); return err },
		"per_key":    into(&read.PerKey, "true or false"),
		"shared":     into(&read.Shared, "true or false"),
		"count_cost": into(&read.CountsCost, "true or false"),
	})
	read.Kind, read.Window, read.Keep = per.Kind, per.Window, *cmp.Or(keep, &per.Keep)
	read.CountsCost = read.CountsCost || per.CountsCost || read.Meter != ""
	*s = read
	switch {
	case err != nil:
		return err
	case !hasMax:
		return errors.New(`the field "max" is missing`)
	case per.Kind == 0:
		return errors.New(`the field "per" is missing`)
	}
	return nil
}

// UnmarshalJSON reads a plan.
func (p *Source) UnmarshalJSON(data []byte) error {
	var limits []json.RawMessage
	*p = Source{}
	err := readFields(data, fields{
		"limits": into(&limits, "a list"),
		"max_batch": func(v value) error {
			n, err := v.amount()
			p.MaxBatch = int(min(n, math.MaxInt))
			return err
		},
	})
	for i := 0; i < len(limits) && err == nil; i++ {
		var s Spec
		if err = s.UnmarshalJSON(limits[i]); err != nil && (s.Kind != 0 || s.Name != "") {
			err = fmt.Errorf("limit %d (%.64q): %w", i+1, Compile(s).Name, err)
		} else if err != nil {
			err = fmt.Errorf("limit %d: %w", i+1, err)
		}
		p.Limits = append(p.Limits, s)
	}
	return err
}

// ParseSources reads a plan file, without checking that its plans make sense.
func ParseSources(data []byte) (map[string]Source, error) {
	if encoding := text.Encoding(data); encoding != "" {
		return nil, fmt.Errorf("planlimit: the plans are in %s: save them as UTF-8", encoding)
	}
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); ok {
		return nil, fmt.Errorf("planlimit: the plans are not JSON: line %d: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), syntax)
	}
	plans := map[string]Source{}
	err := eachMember(data, func(name string, v value) error {
		if _, repeated := plans[name]; repeated {
			return fmt.Errorf("plan %.64q appears twice", name)
		}
		if name == "$schema" && v[0] == '"' { // for editors
			return nil
		}
		var p Source
		if err := p.UnmarshalJSON(v); err != nil {
			return fmt.Errorf("plan %.64q: %w", name, err)
		}
		plans[name] = p
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("planlimit: %w", err)
	}
	return plans, nil
}

// eachMember visits the members of an object in order, repeated ones too.
func eachMember(data []byte, visit func(name string, v value) error) error {
	d := json.NewDecoder(bytes.NewReader(data))
	if start, _ := d.Token(); start != json.Delim('{') {
		return value(data).isNot("an object in braces")
	}
	for d.More() {
		token, err := d.Token()
		name, _ := token.(string)
		var v json.RawMessage
		if err := cmp.Or(err, d.Decode(&v)); err != nil {
			return err
		}
		if err := visit(name, value(v)); err != nil {
			return err
		}
	}
	return nil
}

// fields says how to read each field of an object.
type fields map[string]func(value) error

// readFields reads all that it can, so that its error can be put under a name.
func readFields(data []byte, known fields) error {
	var first error
	seen := map[string]bool{}
	err := eachMember(data, func(given string, v value) error {
		var err error
		switch name := fold(given); {
		case known[name] == nil:
			err = fmt.Errorf("it is unknown: use one of %s", strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		case seen[name]:
			err = errors.New("it appears twice")
		case string(v) != "null":
			seen[name], err = true, known[name](v)
		}
		if err != nil && first == nil {
			first = fmt.Errorf("field %.64q: %w", given, err)
		}
		return nil
	})
	return cmp.Or(err, first)
}

func fold(s string) string { return strings.ToLower(strings.TrimSpace(s)) }
