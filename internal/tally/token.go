package tally

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/ledger"
)

// A Job is all that it takes to settle a request in another process. It names its
// limits in full, so a change of plans meanwhile does it no harm. Applications keep
// its token, so later releases must read what this one writes.
type Job struct {
	Plan     string   `json:"plan"`
	Anchor   *int64   `json:"anchor,omitzero"` // in Unix seconds
	Ask      plan.Ask `json:"ask"`
	Tallies  []*Tally `json:"tallies"` // the account's, and any of shared limits
	Admitted int64    `json:"admitted"`
}

const (
	tokenPrefix  = "pl1."
	maxTokenSize = 1 << 20
)

var (
	encoding   = base64.RawURLEncoding.Strict()
	errDamaged = errors.New("planlimit: the job's token is damaged: pass all of what Decision.Token gave")
)

// checksum finds damage. It is no signature: the ticket is what makes a token good.
func checksum(body string) string {
	sum := sha256.Sum256([]byte(body))
	return encoding.EncodeToString(sum[:9])
}

// Token returns j as text that is safe in a URL.
func (j *Job) Token() string {
	encoded, _ := json.Marshal(j) // checked limits, strings and numbers always encode
	body := encoding.EncodeToString(encoded)
	return tokenPrefix + body + "." + checksum(body)
}

// ParseToken is the inverse of [Job.Token].
func ParseToken(token string) (*Job, error) {
	token, ok := strings.CutPrefix(strings.TrimSpace(token), tokenPrefix)
	body, sum, _ := strings.Cut(token, ".")
	if !ok || len(token) > maxTokenSize || sum != checksum(body) {
		return nil, errDamaged
	}
	j := new(Job)
	decoded, err := encoding.DecodeString(body)
	if err != nil || json.Unmarshal(decoded, j) != nil ||
		len(j.Tallies) == 0 || len(j.Tallies) > 2 || slices.Contains(j.Tallies, nil) || !slices.Contains(j.Tallies[0].Limits, ticket) {
		return nil, errDamaged
	}
	if j.Ask.HoldFor <= 0 || !plan.ValidCount(j.Ask.Cost) || slices.ContainsFunc(j.Ask.Amounts, func(a plan.Amount) bool { return !plan.ValidCount(a.N) }) {
		return nil, errDamaged
	}
	return j, nil
}

type storedTally struct {
	Limiter   string         `json:"limiter,omitzero"`
	Account   string         `json:"account"`
	Key       []byte         `json:"key,omitzero"`
	Anonymous bool           `json:"anonymous,omitzero"`
	Time      int64          `json:"time"`
	Charges   []storedCharge `json:"charges"`
}

// A storedCharge starts a line if it has a limit, and is a ticket if it has no
// limit and no figures.
type storedCharge struct {
	Limit   *plan.Spec  `json:"limit,omitzero"`
	Kind    ledger.Kind `json:"kind,omitzero"`
	Label   string      `json:"label,omitzero"`
	Figures []int64     `json:"n,omitzero"`
}

// storedFigures returns the numbers of a charge and its count in their stored order.
func storedFigures(c *ledger.Charge, n *ledger.Count) []*int64 {
	return []*int64{
		&c.Amount, &c.Max, &n.Used, &n.Expiry, (*int64)(&c.Window), &n.Drawn,
		&n.Start, &n.End, &c.Keep, &c.Anchor, &n.Overage, &n.NewOverage, &n.Granted,
	}
}

// MarshalJSON writes t's part of a token.
func (t *Tally) MarshalJSON() ([]byte, error) {
	stored := storedTally{Limiter: t.Limiter, Account: t.Account, Anonymous: t.Anonymous, Time: t.Time}
	if t.Key != (ledger.Key{}) {
		stored.Key = t.Key[:]
	}
	for i, l := range t.Limits {
		c := storedCharge{Kind: t.Charges[i].Kind, Label: t.Charges[i].Label}
		if l != ticket {
			if i == 0 || t.Limits[i-1] != l {
				c.Limit = &l.Spec
			}
			for _, n := range storedFigures(&t.Charges[i], &t.Counts[i]) {
				c.Figures = append(c.Figures, *n)
			}
			for len(c.Figures) > 1 && c.Figures[len(c.Figures)-1] == 0 {
				c.Figures = c.Figures[:len(c.Figures)-1]
			}
		}
		stored.Charges = append(stored.Charges, c)
	}
	return json.Marshal(stored)
}

// UnmarshalJSON is the inverse of [Tally.MarshalJSON].
func (t *Tally) UnmarshalJSON(data []byte) error {
	var stored storedTally
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	*t = Tally{}
	t.Start(stored.Account, stored.Time)
	t.Limiter, t.Anonymous = stored.Limiter, stored.Anonymous
	copy(t.Key[:], stored.Key)
	var l *plan.Limit
	for i, s := range stored.Charges {
		switch {
		case s.Figures == nil:
			t.AddTicket(0)
			l = nil
		case s.Limit != nil:
			if l = plan.Compile(*s.Limit); l.Check() != nil {
				return errDamaged
			}
			t.Add(l, &l.Charge)
		case l != nil && (s.Kind == ledger.Hold || s.Kind == ledger.Grant):
			t.AddHold(l, "", 0, time.Second).Kind = s.Kind
		default:
			return errDamaged
		}
		c, n := &t.Charges[i], &t.Counts[i]
		c.Label = s.Label
		for j, figure := range storedFigures(c, n) {
			if j < len(s.Figures) {
				*figure = s.Figures[j]
			} else if s.Figures != nil {
				*figure = 0
			}
		}
		if !possible(c, n) {
			return errDamaged
		}
	}
	for i, l := range t.Lines() {
		if l.Meter != "" && (t.End(i) == i+1 || t.Charges[i+1].Kind != ledger.Hold) {
			return errDamaged
		}
	}
	return nil
}

// possible reports whether a store could have given n for c.
func possible(c *ledger.Charge, n *ledger.Count) bool {
	counts := []int64{c.Amount, c.Keep, n.Used, n.Drawn, n.Overage, n.NewOverage, n.Granted, n.Included(), n.End - n.Start}
	return !slices.ContainsFunc(counts, func(n int64) bool { return !plan.ValidCount(n) }) &&
		plan.ValidAmount(c.Max) && plan.CheckLabel("", c.Label) == nil
}
