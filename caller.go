package planlimit

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
	"github.com/planlimit/planlimit/internal/text"
	"github.com/planlimit/planlimit/ledger"
)

const (
	maxKeyBytes = 4 << 10
	maxGrants   = 64
)

type digest = ledger.Key

// A Caller is who a request is counted against. It is plain data, so it can
// come straight from the application's database.
type Caller struct {
	// Account is who pays: up to 256 bytes of text, stored as given. Every limit
	// counts against it, except those marked [Limit.PerKey].
	Account string

	// Key is the id of the API key. Per-key limits count against it, or against the
	// account if it is empty. The secret itself will do, as only [Caller.KeyDigest]
	// leaves the limiter, but a key that is rotated then starts afresh.
	Key string

	// Plan names an entry of the plan table. A change applies to the next
	// request, and usage carries over.
	Plan string

	// BillingAnchor, unless zero, makes months run from its day and time (to the
	// second, in the limiter's zone). The 31st gives the last day of shorter
	// months.
	//
	// An anchor within the open month, and not in the future, is a new subscription:
	// the next request closes that month and opens one with a whole quota. After any
	// other change the open month still runs to its end.
	BillingAnchor time.Time

	// Overrides change the plan's amounts. The last one in force wins.
	Overrides []Override

	// Grants are credit beyond what the plan includes. At most 64 may be in force.
	Grants []Grant

	// Labels are values for the limits marked [Limit.Per]: up to 128 bytes of text
	// each, stored as given.
	Labels map[string]string

	// Anonymous marks a caller that is never billed, so no closed period is kept.
	Anonymous bool

	digest digest // stands in for Key in a Decision
}

// An Override changes the amount of one limit, and nothing else about it.
type Override struct {
	// Limit is the limit's name, or "batch" for [Plan.MaxBatch]. One that the
	// caller's plan lacks is ignored, and logged if no plan has it.
	Limit string

	Max int64

	// The override is in force from From up to but not including Until. A zero
	// time leaves that side open.
	From, Until time.Time
}

// A Grant is prepaid credit, a trial or a gift. A charge to its quota takes what the
// plan includes, then the grants in force (the first to expire first, then in the order
// given), and then overage.
//
// Your database stays the record of what was bought, and the store keeps what has been
// spent of each, across periods and plans and for good. To top up, add a grant or raise
// an Amount.
type Grant struct {
	// ID is unique within the account, and never used again: up to 128 bytes of text.
	ID string

	// Limit is the name of a quota. One that the caller's plan lacks is ignored, and
	// logged if no plan has it.
	Limit string

	Amount int64

	// From and Until are as in [Override].
	From, Until time.Time
}

// KeyDigest returns what stands for the key in stores and statements: the first
// 16 bytes of its SHA-256, or zeros for no key. It is part of the stored format.
func (c Caller) KeyDigest() [16]byte { return c.keyDigest() }

func (c *Caller) keyDigest() digest {
	if c.Key == "" {
		return c.digest
	}
	return text.Digest(c.Key)
}

// keyless returns c as it is kept and shown: with the digest of its key in place of the key.
func (c *Caller) keyless(known digest) Caller {
	shown := *c
	if shown.Key, shown.digest = "", known; known == (digest{}) {
		shown.digest = c.keyDigest()
	}
	return shown
}

// Check reports all that is wrong with a caller, for use before saving one. That
// includes what a request would ignore, such as an override of a limit that no plan has. It does
// not contact the store.
func (l *Limiter) Check(caller Caller) error {
	table := l.table.Load()
	now, _ := l.engine.Clock.Read()
	problems := []error{plan.CheckAccount(caller.Account), caller.checkKey()}
	p := table.Plan(caller.Plan)
	if p == nil {
		p = new(plan.Plan)
		problems = append(problems, caller.unknownPlan())
	}
	caller.inspect(table, p, now, func(problem error, _ harm) { problems = append(problems, problem) })
	for _, name := range slices.Sorted(maps.Keys(caller.Labels)) {
		problems = append(problems, plan.CheckLabel(name, caller.Labels[name]))
	}
	return errors.Join(problems...)
}

// planIn returns c's plan, or what is wrong with c's key, account or plan.
func (c *Caller) planIn(table *plan.Table) (*plan.Plan, error) {
	if err := c.checkKey(); err != nil {
		return nil, err
	}
	if err := plan.CheckAccount(c.Account); err != nil {
		return nil, err
	}
	if p := table.Plan(c.Plan); p != nil {
		return p, nil
	}
	return nil, c.unknownPlan()
}

func (c *Caller) unknownPlan() error {
	return fmt.Errorf("planlimit: account %.256q has plan %.64q, which is not in the plan table", c.Account, c.Plan)
}

func (c *Caller) checkKey() error {
	if len(c.Key) > maxKeyBytes {
		return errKeyTooLong
	}
	return nil
}

// A harm is what a problem with a caller does to its requests.
type harm uint8

const (
	harmless harm = iota // only Check tells of it
	stale                // it is logged and ignored
	fatal                // the request fails
)

// inspect reports the problems of c's overrides and grants at now, in Unix nanoseconds.
func (c *Caller) inspect(table *plan.Table, p *plan.Plan, now int64, report func(error, harm)) {
	problem := func(h harm, what, name, text string) {
		report(fmt.Errorf("planlimit: account %.256q: %s %.128q: %s", c.Account, what, name, text), h)
	}
	for i := range c.Overrides {
		o := &c.Overrides[i]
		badAmount := harmless
		if p.Limit(o.Limit) == nil && o.Limit != plan.BatchName && table.Limit(o.Limit) == nil {
			problem(stale, "override of", o.Limit, "no plan has a limit of that name for one account")
		} else if !plan.ValidAmount(o.Max) && inForce(o.From, o.Until, now) {
			badAmount = fatal
		}
		if !plan.ValidAmount(o.Max) {
			problem(badAmount, "override of", o.Limit, fmt.Sprintf("the amount is %d: %s", o.Max, plan.AmountRule))
		}
		if backwards(o.From, o.Until) {
			problem(harmless, "override of", o.Limit, "it ends before it starts")
		}
	}
	if len(c.Grants) == 0 {
		return
	}
	seen, live := make(map[string]bool, len(c.Grants)), 0
	for i := range c.Grants {
		g := &c.Grants[i]
		if err := text.Check(g.ID, plan.MaxLabelBytes); err != nil {
			problem(fatal, "grant", g.ID, "its id "+err.Error())
		} else if g.ID == "" || seen[g.ID] {
			problem(fatal, "grant", g.ID, "its id is empty or repeated")
		}
		if seen[g.ID] = true; !plan.ValidCount(g.Amount) {
			problem(fatal, "grant", g.ID, fmt.Sprintf("the amount is %d: use from 0 to 2^53", g.Amount))
		}
		if limit := table.Limit(g.Limit); limit == nil || !limit.IsQuota() {
			problem(stale, "grant", g.ID, fmt.Sprintf("no plan has a quota named %.64q", g.Limit))
		}
		if backwards(g.From, g.Until) {
			problem(harmless, "grant", g.ID, "it ends before it starts")
		} else if inForce(g.From, g.Until, now) {
			if live++; live == maxGrants+1 {
				problem(fatal, "grant", g.ID, fmt.Sprintf("more than %d grants are in force: leave out those that are spent", maxGrants))
			}
		}
	}
}

func backwards(from, until time.Time) bool { return !until.IsZero() && until.Before(from) }

func inForce(from, until time.Time, now int64) bool {
	t := time.Unix(0, now)
	return !t.Before(from) && (until.IsZero() || t.Before(until))
}

// isPlain reports whether c's plan applies to it as it stands.
func (c *Caller) isPlain() bool {
	return len(c.Overrides)+len(c.Grants) == 0 && c.BillingAnchor.IsZero() && !c.Anonymous
}

// override returns the override of the named limit that is in force at now, or nil.
func (c *Caller) override(name string, now int64) *Override {
	for i := len(c.Overrides) - 1; i >= 0; i-- {
		if o := &c.Overrides[i]; o.Limit == name && inForce(o.From, o.Until, now) {
			return o
		}
	}
	return nil
}

// label returns the request's value of a label.
func (c *Caller) label(name string, ask *plan.Ask) (string, error) {
	if label := ask.Label(name); label != nil {
		return label.Value, nil
	}
	value := c.Labels[name]
	if err := plan.CheckLabel(name, value); err != nil {
		return "", err
	}
	return value, nil
}

// hasGrants reports whether c has grants on the limit, in force or not.
func (c *Caller) hasGrants(limit *plan.Limit) bool {
	return limit.IsQuota() && slices.ContainsFunc(c.Grants, func(g Grant) bool { return g.Limit == limit.Name })
}

// attachGrants attaches those in force to a line, in the order in which they are spent.
func (c *Caller) attachGrants(t *tally.Tally, line int) {
	limit := t.Limits[line]
	grants := make([]*Grant, 0, 8)
	for i := range c.Grants {
		if g := &c.Grants[i]; g.Limit == limit.Name && inForce(g.From, g.Until, t.Time) {
			grants = append(grants, g)
		}
	}
	slices.SortStableFunc(grants, func(a, b *Grant) int {
		if a.Until.IsZero() || b.Until.IsZero() {
			return b.Until.Compare(a.Until) // which puts one without an end last
		}
		return a.Until.Compare(b.Until)
	})
	for _, g := range grants {
		t.Attach(line, g.ID, g.Amount)
	}
}
