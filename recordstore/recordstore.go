// Package recordstore makes a planlimit.Store of any database that can replace
// records if they are unchanged, and list them in order.
//
// It supplies the rest: the counting rule, the layout of records, batching,
// finding out what became of a write whose reply was lost, statements and pruning.
// A database with transactions needs about a hundred lines, as examples/boltstore
// shows. Package sqlstore is built on it too.
package recordstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

// A DB keeps records. Its methods are called concurrently.
type DB interface {
	// Swap carries out b, and returns once what it wrote is durable. A database
	// with transactions calls [Batch.Apply] in one; any other follows the rules on
	// [Batch].
	Swap(ctx context.Context, b *Batch) error

	// List returns the first p.Size records from p.From on, or as many as there
	// are, ordered by the bytes of their limiter, account and part.
	List(ctx context.Context, p Page) ([]Record, error)
}

// A Pruner is a [DB] that can find expired records without listing them all.
type Pruner interface {
	// Prune deletes up to n records that have expired, and returns their number.
	Prune(ctx context.Context, n int) (int, error)
}

// A Key names a record. Its fields are UTF-8 without control characters.
type Key struct{ Limiter, Account, Part string }

// A Record is some of an account's counters. Its Value is printable ASCII, and
// empty for a record that does not exist.
type Record struct {
	Key
	Value   string
	Expires int64 // the Unix second from which it may be deleted
}

// A Page asks for records in order.
type Page struct {
	From Key
	Size int

	// The rest are hints. A DB may pass over the records of other limiters or
	// accounts than that of From, and those whose part lies in a span to skip.
	OneLimiter, OneAccount bool
	Skip                   []Span
}

// A Span is the parts from From up to but not including To.
type Span struct{ From, To string }

// Errors that [DB.Swap] may wrap. Like [ledger.ErrRejected], which is for a record
// that the database will not take, they say that nothing was written.
var (
	// ErrConflict is for a batch that another writer got in the way of. Its changes
	// are tried again.
	ErrConflict = errors.New("another writer was in the way")

	// ErrSetup is for what lasts until somebody fixes it, such as a missing
	// permission. Decisions fail at once, and refunds wait for the fix.
	ErrSetup = remote.ErrSetup
)

// Options configure [New]. The zero value suits an embedded database.
type Options struct {
	Workers int          // how many batches may be under way at once; one by default
	Logger  *slog.Logger // for failures of background work; [slog.Default] by default
}

// A Store is a planlimit.Store in a [DB].
type Store struct{ backend *backend }

// New returns a store in db, and starts pruning it.
func New(db DB, opts Options) *Store {
	b := &backend{db: db, alone: make(chan struct{}, maxAlone)}
	config := remote.Config{Workers: opts.Workers, Congested: b.reloads.congested, SlowAfter: 100 * time.Millisecond, Logger: opts.Logger}
	if opts.Workers <= 1 {
		config.Workers, config.SlowAfter = 1, time.Minute // a second writer would only wait
	}
	b.queue = remote.New(b, config)
	return &Store{b}
}

// Charge implements planlimit.Store.
func (s *Store) Charge(ctx context.Context, r *ledger.Request) (bool, error) {
	if err := checkRequest(r); err != nil {
		return false, err
	}
	return s.backend.queue.Charge(ctx, r)
}

// Adjust implements planlimit.Store. Once ctx is done it goes on trying in the
// background, and returns [ledger.ErrPending].
func (s *Store) Adjust(ctx context.Context, r *ledger.Request) error {
	if err := checkRequest(r); err != nil {
		return err
	}
	return s.backend.queue.Adjust(ctx, r)
}

// Close finishes refunds and other work under way, for up to five seconds. What it
// could not confirm is in a [*ledger.LostError]. It leaves the database open.
func (s *Store) Close() error { return s.backend.queue.Close() }

// checkRequest keeps out of a batch what could spoil the other accounts in it.
func checkRequest(r *ledger.Request) error {
	err := checkAccount(r.Limiter, r.Account)
	for i := 0; i < len(r.Charges) && err == nil; i++ {
		if c := &r.Charges[i]; !isName(c.Name) || !isText(c.Label) {
			err = fmt.Errorf("%w: %q with the label %q is no name for a counter", ledger.ErrRejected, c.Name, c.Label)
		}
	}
	return err
}

func checkAccount(limiter, account string) error {
	if account == "" || !isText(account) || !isText(limiter) {
		return fmt.Errorf("%w: %q of the limiter %q is no name for an account", ledger.ErrRejected, account, limiter)
	}
	return nil
}

func isText(s string) bool { return utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl) }

func isName(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`;="\`, r) })
}
