package planlimit

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/planlimit/planlimit/ledger"
)

const (
	maxAccountBytes = 256
	maxKeyBytes     = 4 << 10
)

// A Caller is who a request is counted against. It is plain data, so it can
// come straight from the application's database.
type Caller struct {
	// Account is who pays: up to 256 bytes of text, stored as given. Every limit
	// counts against it, except those marked [Limit.PerKey].
	Account string

	// Key is the API key or its id. Per-key limits count against it, or against
	// the account if it is empty. It may be a secret: only [Caller.KeyDigest]
	// leaves the limiter.
	Key string

	// Plan names an entry of the plan table. A change applies to the next
	// request, and usage carries over.
	Plan string

	// BillingAnchor, unless zero, makes months run from its day and time (to the
	// second, in the limiter's zone). The 31st gives the last day of shorter
	// months. After a change the open month still runs to its end.
	BillingAnchor time.Time

	// Overrides change the plan's amounts. The last one in force wins.
	Overrides []Override

	// Anonymous marks a caller that is never billed, so no closed period is kept.
	Anonymous bool

	digest ledger.Key // stands in for Key in a Decision
}

// An Override changes the amount of one limit, and nothing else about it.
type Override struct {
	// Limit is the limit's name, or "batch" for [Plan.MaxBatch]. A name that only
	// other plans have is ignored; one that no plan has is an error.
	Limit string

	Max int64

	// The override is in force from From up to but not including Until. A zero
	// time leaves that side open.
	From, Until time.Time
}

// KeyDigest returns what stands for the key in stores and statements: the first
// 16 bytes of its SHA-256, or zeros for no key. It is part of the stored format.
func (c Caller) KeyDigest() [16]byte { return c.keyDigest() }

func (c *Caller) keyDigest() ledger.Key {
	if c.Key == "" {
		return c.digest
	}
	return digest(c.Key)
}

func digest(s string) ledger.Key {
	var buffer [128]byte // keeps keys of any usual length off the heap
	sum := sha256.Sum256(append(buffer[:0], s...))
	return ledger.Key(sum[:len(ledger.Key{})])
}

// planOf returns c's plan, or what is wrong with c.
func (t *table) planOf(c *Caller) (*plan, error) {
	if len(c.Key) > maxKeyBytes {
		return nil, errKeyTooLong
	}
	if err := checkAccount(c.Account); err != nil {
		return nil, err
	}
	p := t.plan(c.Plan)
	if p == nil {
		return nil, fmt.Errorf("planlimit: account %q has plan %.64q, which is not in the plan table", c.Account, c.Plan)
	}
	for i := range c.Overrides {
		if err := t.checkOverride(&c.Overrides[i]); err != nil {
			return nil, fmt.Errorf("planlimit: account %q: override of %.64q: %w", c.Account, c.Overrides[i].Limit, err)
		}
	}
	return p, nil
}

func checkAccount(account string) error {
	switch {
	case account == "":
		return errors.New("planlimit: the caller's account is empty")
	case len(account) > maxAccountBytes:
		return fmt.Errorf("planlimit: the caller's account has %d bytes, and the most is %d", len(account), maxAccountBytes)
	case printableASCII(account):
	case !utf8.ValidString(account) || strings.ContainsFunc(account, unicode.IsControl):
		return fmt.Errorf("planlimit: account %q is not UTF-8 text without control characters", account)
	}
	return nil
}

// printableASCII reports whether every byte of s is from ' ' to '~'. It runs on
// every request, so it tests eight bytes at a time.
func printableASCII(s string) bool {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	var outside uint64 // has the high bit set in a byte that is below or above
	b := []byte(s)
	for ; len(b) >= 8; b = b[8:] {
		x := binary.LittleEndian.Uint64(b)
		outside |= x | (x + ones) | (x - ' '*ones)
	}
	for _, c := range b {
		outside |= uint64(c | (c + 1) | (c - ' '))
	}
	return outside&highs == 0
}

func (t *table) checkOverride(o *Override) error {
	switch {
	case o.Limit != batchName && t.limits[o.Limit] == nil:
		return errors.New("no plan has a limit of that name")
	case !validAmount(o.Max):
		return fmt.Errorf("the amount is %d: %s", o.Max, amountRule)
	case !o.Until.IsZero() && o.Until.Before(o.From):
		return fmt.Errorf("it ends at %s, before it starts at %s", o.Until.Format(time.RFC3339), o.From.Format(time.RFC3339))
	}
	return nil
}

// override returns the override of the named limit that is in force at now, in
// Unix nanoseconds, or nil.
func (c *Caller) override(name string, now int64) *Override {
	for i := len(c.Overrides) - 1; i >= 0; i-- {
		o := &c.Overrides[i]
		if o.Limit != name {
			continue
		}
		if t := time.Unix(0, now); !t.Before(o.From) && (o.Until.IsZero() || t.Before(o.Until)) {
			return o
		}
	}
	return nil
}
