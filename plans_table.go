package planlimit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/planlimit/planlimit/ledger"
)

const (
	batchName       = "batch" // what an override calls Plan.MaxBatch
	defaultMaxBatch = 10_000
	maxWindow       = 366 * oneDay
	maxKeep         = 100 * 365 * oneDay
)

// Names go into headers, store keys and metric labels as they are.
var validName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,64}$`)

const nameRule = "use 1 to 64 letters, digits, dots, dashes and underscores"

// A table is a checked and immutable copy of Plans.
type table struct {
	plans  map[string]*plan
	first  []*plan           // the first few, as comparing a few names is quicker than hashing one
	limits map[string]*limit // one of each name
	groups map[string]bool
}

type plan struct {
	name     string
	limits   []*limit
	maxBatch int

	usual, usualAnonymous atomic.Pointer[usualCharges]
}

// A limit is a Limit with what each request needs worked out beforehand.
type limit struct {
	Limit
	plan    string
	charge  ledger.Charge
	maxText string
}

func newTable(plans Plans) (*table, error) {
	if len(plans) == 0 {
		return nil, errors.New("planlimit: there are no plans: pass DefaultPlans() or your own")
	}
	t := &table{plans: map[string]*plan{}, limits: map[string]*limit{}, groups: map[string]bool{}}
	for _, name := range slices.Sorted(maps.Keys(plans)) {
		if err := t.add(name, plans[name]); err != nil {
			return nil, fmt.Errorf("planlimit: plan %q: %w", name, err)
		}
	}
	return t, nil
}

func (t *table) add(name string, p Plan) error {
	if len(p.Limits) == 0 {
		return errors.New("it has no limits: for a plan that refuses nothing, use PerMonth(Unlimited)")
	}
	if p.MaxBatch < 0 {
		return fmt.Errorf("MaxBatch is %d: use a positive number, or 0 for the default", p.MaxBatch)
	}
	added := &plan{name: name, maxBatch: cmp.Or(p.MaxBatch, defaultMaxBatch)}
	for _, given := range p.Limits {
		l := newLimit(name, given)
		if err := l.check(t.limits[l.name]); err != nil {
			return fmt.Errorf("limit %q: %w", l.name, err)
		}
		added.limits = append(added.limits, l)
		t.limits[l.name] = l
		if l.group != "" {
			t.groups[l.group] = true
		}
	}
	if t.plans[name] = added; len(t.first) < 4 {
		t.first = append(t.first, added)
	}
	return nil
}

// plan returns the plan with that name, or nil.
func (t *table) plan(name string) *plan {
	for _, p := range t.first {
		if p.name == name {
			return p
		}
	}
	return t.plans[name]
}

func newLimit(plan string, l Limit) *limit {
	l.name = cmp.Or(l.name, l.defaultName())
	kind := ledger.Quota
	if l.kind == rolling {
		kind = ledger.Window
	}
	return &limit{Limit: l, plan: plan, maxText: strconv.FormatInt(l.max, 10), charge: ledger.Charge{
		Kind: kind, Name: l.name, PerKey: l.perKey, Max: l.max, MaxOverage: l.maxOverage,
		Window: l.window, Keep: ceilSeconds(l.keep),
	}}
}

func (l *Limit) defaultName() string {
	if l.group != "" {
		return l.group + "-" + l.periodName()
	}
	return l.periodName()
}

func (l *Limit) periodName() string {
	switch {
	case l.kind == daily:
		return "day"
	case l.kind == monthly:
		return "month"
	case l.window == time.Second:
		return "second"
	case l.window == time.Minute:
		return "minute"
	case l.window == time.Hour:
		return "hour"
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(l.window.String())
}

// check reports what is wrong with l, given the last limit of the same name.
func (l *limit) check(namesake *limit) error {
	switch {
	case l.kind == 0:
		return errors.New("it is the zero Limit: make it with PerSecond, PerDay, PerMonth or the like")
	case !validAmount(l.max):
		return fmt.Errorf("the amount is %d: %s", l.max, amountRule)
	case !validAmount(l.maxOverage):
		return fmt.Errorf("the overage cap is %d: %s", l.maxOverage, amountRule)
	case l.kind == rolling && (l.window < time.Millisecond || l.window > maxWindow):
		return fmt.Errorf("the window is %v: use from 1ms to 366 days", l.window)
	case l.kind == rolling && l.maxOverage > 0:
		return errors.New("a rolling limit cannot have overage: put it on PerDay or PerMonth")
	case l.kind == rolling && l.keep != 0:
		return errors.New("a rolling limit has no periods to keep: put Keep on PerDay or PerMonth")
	case l.keep < 0 || l.keep > maxKeep:
		return fmt.Errorf("periods are to be kept for %v: use from 0 to 100 years", l.keep)
	case l.group != "" && !validName.MatchString(l.group):
		return fmt.Errorf("bad group %q: %s", l.group, nameRule)
	case !validName.MatchString(l.name):
		return errors.New("bad name: " + nameRule)
	case l.name == batchName:
		return errors.New("overrides use that name for the batch size: choose another")
	case namesake != nil && namesake.plan == l.plan:
		return errors.New("it appears twice: remove one, or tell them apart with Named")
	case namesake != nil && (namesake.kind != l.kind || namesake.window != l.window):
		return fmt.Errorf("it is per %s here but per %s in plan %q: tell them apart with Named",
			l.periodName(), namesake.periodName(), namesake.plan)
	}
	return nil
}

const amountRule = "use from 0 to 2^53, or Unlimited"

func validCount(n int64) bool  { return 0 <= n && n <= ledger.MaxCount }
func validAmount(n int64) bool { return validCount(n) || n == Unlimited }

// amount returns what a request of the given cost counts against l.
func (l *limit) amount(cost int64) int64 {
	if l.countsCost {
		return cost
	}
	return 1
}

func (l *limit) appliesTo(groups []string) bool {
	return l.group == "" || slices.Contains(groups, l.group)
}

func (t *table) checkGroup(group string) error {
	if !t.groups[group] {
		return fmt.Errorf("planlimit: no plan has a limit for the group %q: add one with On(%[1]q), or remove the group from the route", group)
	}
	return nil
}
