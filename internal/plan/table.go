package plan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const defaultMaxBatch = 10_000

// A Source is a plan as its author gave it.
type Source struct {
	Limits   []Spec
	MaxBatch int
}

// A Table is a checked and immutable plan table.
type Table struct {
	plans          map[string]*Plan
	first          []*Plan           // the first few, as comparing a few names is quicker than hashing one
	limits         map[string]*Limit // one of each name
	owners         map[string]string // the plan of each of those
	groups, labels map[string]bool
	meters         map[string]*Limit // one on each meter, with a unit if any has one
}

// A Plan is a compiled plan.
type Plan struct {
	Name           string
	Index          int // within its table
	Limits, Shared []*Limit
	MaxBatch       int

	// Everything names each of its groups and meters, at zero.
	Everything Ask
}

// Limit returns p's own limit of that name, or nil.
func (p *Plan) Limit(name string) *Limit {
	for _, l := range p.Limits {
		if l.Name == name {
			return l
		}
	}
	return nil
}

// NewTable checks and compiles plans.
func NewTable(plans map[string]Source) (*Table, error) {
	if len(plans) == 0 {
		return nil, errors.New("planlimit: there are no plans: pass DefaultPlans() or your own")
	}
	t := &Table{
		plans: map[string]*Plan{}, limits: map[string]*Limit{}, owners: map[string]string{},
		groups: map[string]bool{}, labels: map[string]bool{}, meters: map[string]*Limit{},
	}
	unshared := map[string]bool{}
	for _, p := range plans {
		for _, s := range p.Limits {
			unshared[s.defaultName()] = unshared[s.defaultName()] || !s.Shared && s.Name == ""
		}
	}
	for _, name := range slices.Sorted(maps.Keys(plans)) {
		if err := t.add(name, plans[name], unshared); err != nil {
			return nil, fmt.Errorf("planlimit: plan %q: %w", name, err)
		}
	}
	for _, p := range t.plans {
		for _, l := range p.Limits {
			if other := t.meters[l.Meter]; other != nil {
				l.Unit, l.Decimals, l.Headers = other.Unit, other.Decimals, other.Headers
			}
		}
	}
	return t, nil
}

func (t *Table) add(name string, source Source, unshared map[string]bool) error {
	if len(source.Limits) == 0 {
		return errors.New("it has no limits: for a plan that refuses nothing, use PerMonth(Unlimited)")
	}
	if source.MaxBatch < 0 {
		return fmt.Errorf("MaxBatch is %d: use a positive number, or 0 for the default", source.MaxBatch)
	}
	p := &Plan{Name: name, Index: len(t.plans), MaxBatch: cmp.Or(source.MaxBatch, defaultMaxBatch)}
	for _, s := range source.Limits {
		if s.Shared && s.Name == "" && unshared[s.defaultName()] {
			s.Name = "shared-" + s.defaultName()
		}
		l := Compile(s)
		if err := cmp.Or(l.Check(), t.addName(name, l), t.addMeter(l)); err != nil {
			return fmt.Errorf("limit %q: %w", l.Name, err)
		}
		if l.Shared {
			l.Index, p.Shared = len(p.Shared), append(p.Shared, l)
		} else {
			l.Index, p.Limits = len(p.Limits), append(p.Limits, l)
		}
		if p.Everything.Groups = append(p.Everything.Groups, l.Group); l.Meter != "" {
			p.Everything.SetAmount(Amount{Meter: l.Meter})
		}
		t.groups[l.Group], t.labels[l.Label] = l.Group != "", l.Label != ""
	}
	if t.plans[name] = p; len(t.first) < 4 {
		t.first = append(t.first, p)
	}
	return nil
}

// addName checks l against others of its name, since usage is stored under that.
func (t *Table) addName(plan string, l *Limit) error {
	switch other, owner := t.limits[l.Name], t.owners[l.Name]; {
	case other == nil:
	case owner == plan:
		return errors.New("it appears twice: remove one, or tell them apart with Named")
	case other.period() != l.period():
		return fmt.Errorf("it is per %s here but per %s in plan %q: tell them apart with Named", l.period(), other.period(), owner)
	case other.counts() != l.counts():
		return fmt.Errorf("it counts %s here but %s in plan %q: tell them apart with Named", l.counts(), other.counts(), owner)
	}
	t.limits[l.Name], t.owners[l.Name] = l, plan
	return nil
}

func (t *Table) addMeter(l *Limit) error {
	if l.Meter == "" {
		return nil
	}
	for _, taken := range []string{"day", "month", "concurrent", "grants"} {
		if strings.HasPrefix(l.Headers.Limit+"-", headersOf(taken).Limit+"-") && (taken == "grants" || len(l.Meter) == len(taken)) {
			return fmt.Errorf("the meter %q would take the headers of %q: choose another name", l.Meter, taken)
		}
	}
	for _, other := range t.meters {
		switch same := other.Meter == l.Meter; {
		case !same && *other.Headers == *l.Headers:
			return fmt.Errorf("the meters %q and %q would have the same headers: spell them alike, or rename one", l.Meter, other.Meter)
		case same && l.Unit == "":
			return nil
		case same && other.Unit != "" && (other.Unit != l.Unit || other.Decimals != l.Decimals):
			return fmt.Errorf("it gives the meter %q another unit than the limit %q does", l.Meter, other.Name)
		}
	}
	t.meters[l.Meter] = l
	return nil
}

// Plan returns the plan with that name, or nil.
func (t *Table) Plan(name string) *Plan {
	for _, p := range t.first {
		if p.Name == name {
			return p
		}
	}
	return t.plans[name]
}

// Limit returns a limit of that name from any plan, or nil if there is none or it is shared.
func (t *Table) Limit(name string) *Limit {
	if l := t.limits[name]; l != nil && !l.Shared {
		return l
	}
	return nil
}

// Quotas returns the names of all quotas, in order.
func (t *Table) Quotas() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(t.limits)), func(name string) bool { return !t.limits[name].IsQuota() })
}

// CheckGroup returns an error unless some plan has a limit for the group.
func (t *Table) CheckGroup(group string) error {
	if !t.groups[group] {
		return fmt.Errorf("planlimit: no plan has a limit for the group %.64q: add one with On(%.64[1]q), or remove the group from the route", group)
	}
	return nil
}

// CheckAmount returns an error unless some plan has a limit on the meter, and n can
// be counted.
func (t *Table) CheckAmount(meter string, n int64) error {
	switch {
	case t.meters[meter] == nil:
		return fmt.Errorf("planlimit: no plan has a limit on the meter %.64q: add one with Of(%.64[1]q)", meter)
	case !ValidCount(n):
		return fmt.Errorf("planlimit: the amount of %s is %d: use from 0 to 2^53", meter, n)
	}
	return nil
}
