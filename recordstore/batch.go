package recordstore

import (
	"slices"
	"strconv"
	"time"

	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

// A Batch is changes to different accounts, each worked out from what the store
// believes the records to be. Only a [DB] that does not use [Batch.Apply] needs its
// fields. It writes all of the changes that it applies, and the receipt, atomically.
type Batch struct {
	Changes []*Change

	// Receipt, unless its Value is empty, is saved if any change writes, with a
	// space and the index of each such change added to its Value. If the stored
	// receipt is [Fenced], nothing may be written.
	Receipt Record

	// From and Until are when the changes are right. A DB with a clock of its own
	// applies none at another time, and sets Now to a reading that it took after
	// loading the records. Otherwise the host's clock is used.
	From, Until, Now time.Time

	// Contended marks a batch of one change that keeps losing to other writers. A
	// DB that can should wait for a lock on its first record, and call Apply.
	Contended bool

	// Certain is set by a DB which knows that an error means nothing was written, or
	// ever will be. Set before Apply, it spares the receipt.
	Certain bool

	// recent are records that the requests which join a contended batch are likely to
	// need. To load them only then would keep its account locked for another round trip.
	recent []Key
}

// Keys returns the key of each step of each change, in order.
func (b *Batch) Keys() []Key {
	keys := make([]Key, 0, len(b.Changes)+1)
	for _, c := range b.Changes {
		for i := range c.Steps {
			keys = append(keys, c.Steps[i].Key)
		}
	}
	return keys
}

// MayShowEarly reports whether others may read what b writes before that is durable.
// [DB.Swap] must then save the receipt, and return once it has found that durable.
//
// It is false for erasing and for the end of a job, since whoever finds either done takes
// it for final. Ask from [Tx.Save], as requests may join b until then.
func (b *Batch) MayShowEarly() bool {
	return !slices.ContainsFunc(b.Changes, func(c *Change) bool { return c.job == nil || slices.ContainsFunc(c.job.Ops, endsJob) })
}

func endsJob(op *remote.Op) bool {
	return slices.ContainsFunc(op.Charges, func(c ledger.Charge) bool { return c.Required })
}

// A Change is applied only if each of its records still has the Old value, and
// otherwise the DB sets each Old to the value that it found at one moment. A change
// that writes also writes its first record, on which all others of the account depend.
type Change struct {
	Steps   []Step
	Applied bool // set by the DB, which may also decline a change whose records are in use

	// rule, unless nil, works out the steps from any values of the records.
	rule func(value func(Key) string, now time.Time) []Step
	job  *remote.Job
	// refill, unless nil, takes in the requests that have come since.
	refill func(*remote.Job)
}

// A Step checks one record, and perhaps replaces it. An empty Value deletes it.
type Step struct {
	Record
	Old   string
	Write bool
}

// Writes reports whether c does more than check its records.
func (c *Change) Writes() bool {
	return slices.ContainsFunc(c.Steps, func(s Step) bool { return s.Write })
}

// A Tx is a transaction in which no other writer can change the accounts that it
// has loaded.
type Tx interface {
	// Load returns the value of each key, which is empty if there is no such record.
	Load(keys []Key) ([]string, error)

	// Save writes the records, and deletes those whose Value is empty.
	Save(records []Record) error
}

// Apply carries out b in tx, which the caller then commits. Decisions whose records
// have changed are made again on the spot, so they need no second transaction.
func (b *Batch) Apply(tx Tx) error {
	loaded := snapshot{}
	keys := append(b.Keys(), b.recent...)
	receipt := b.Receipt
	wantsReceipt := receipt.Value != "" && !b.Certain
	if wantsReceipt {
		keys = append(keys, receipt.Key)
	}
	if err := loaded.add(tx, keys); err != nil {
		return err
	}
	if wantsReceipt && loaded[receipt.Key] == Fenced {
		return ErrConflict
	}

	now := b.Now
	if now.IsZero() {
		now = time.Now()
	}
	var records []Record
	for i, c := range b.Changes {
		if c.rule != nil && (b.Contended || now.Before(b.From) || now.After(b.Until)) {
			if c.refill != nil {
				c.refill(c.job)
			}
			c.Steps = c.rule(loaded.value, now)
		}
		if err := c.settle(tx, loaded, now); err != nil {
			return err
		}
		if c.Applied && c.Writes() {
			receipt.Value += " " + strconv.Itoa(i)
			for _, s := range c.Steps {
				if s.Write && (s.Value != s.Old || s.Account == "") { // see fence
					records = append(records, s.Record)
				}
			}
		}
	}
	if anyWrites := receipt != b.Receipt; anyWrites && wantsReceipt {
		records = append(records, receipt)
	}
	if len(records) == 0 {
		return nil
	}
	return tx.Save(records)
}

// settle loads c's records, and runs its rule until it asks for no others.
func (c *Change) settle(tx Tx, loaded snapshot, now time.Time) error {
	for {
		if err := loaded.add(tx, loaded.missing(c.Steps)); err != nil {
			return err
		}
		c.Applied = true
		for i := range c.Steps {
			s := &c.Steps[i]
			c.Applied, s.Old = c.Applied && s.Old == loaded[s.Key], loaded[s.Key]
		}
		if c.Applied || c.rule == nil {
			return nil
		}
		c.Steps = c.rule(loaded.value, now)
	}
}

// A snapshot is the values that some records had at one moment.
type snapshot map[Key]string

func (s snapshot) value(key Key) string { return s[key] }

func (s snapshot) missing(steps []Step) (keys []Key) {
	for i := range steps {
		if _, ok := s[steps[i].Key]; !ok {
			keys = append(keys, steps[i].Key)
		}
	}
	return keys
}

func (s snapshot) add(tx Tx, keys []Key) error {
	if len(keys) == 0 {
		return nil
	}
	values, err := tx.Load(keys)
	if err != nil {
		return err
	}
	for i, key := range keys {
		s[key] = values[i]
	}
	return nil
}
