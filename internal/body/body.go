// Package body reads request bodies ahead of their handlers, within a bound on
// memory, and counts their records.
package body

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
)

// The errors of a body that there is no memory for.
var (
	ErrAccountBusy = errors.New("planlimit: the account's other request bodies take up its share of WithBodyMemory")
	ErrBusy        = errors.New("planlimit: request bodies take up all of WithBodyMemory")
)

// A Budget bounds the memory of bodies: Max in all, and a quarter for one account.
// A body that is alone in either may be larger.
type Budget struct {
	Max int64

	mu       sync.Mutex
	used     int64
	accounts map[string]int64
}

// grow takes n more bytes for a body that has some already.
func (b *Budget) grow(account string, has, n int64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch own := b.accounts[account]; {
	case own > has && own+n > b.Max/4:
		return ErrAccountBusy
	case b.used > has && b.used+n > b.Max:
		return ErrBusy
	case b.accounts == nil:
		b.accounts = map[string]int64{}
	}
	b.used += n
	b.accounts[account] += n
	return nil
}

func (b *Budget) free(account string, n int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= n
	if b.accounts[account] -= n; b.accounts[account] == 0 {
		delete(b.accounts, account)
	}
}

// A Buffer is a request's body that keeps what is read of it, to be read again.
// It takes memory as bytes arrive, so a client gains nothing by announcing them.
type Buffer struct {
	source  io.ReadCloser
	length  int64 // as announced, or else not positive
	limit   int64
	budget  *Budget
	account string
	taken   atomic.Int64 // of the budget

	data   []byte
	read   int   // how much of data
	err    error // that ended the filling of data
	handed bool  // to the handler, so nothing more is kept
}

// New returns a copy of r and a buffer on its body, which gives an [http.MaxBytesError]
// past limit. Without a body it returns r and a nil Buffer, which is empty.
func (b *Budget) New(r *http.Request, account string, limit int64) (*http.Request, *Buffer) {
	if r.Body == nil || r.Body == http.NoBody {
		return r, nil
	}
	return new(*r), &Buffer{source: r.Body, length: r.ContentLength, limit: limit, budget: b, account: account}
}

const firstSize = 64 << 10

// fill reads some more from the source, or else sets b.err.
func (b *Buffer) fill() {
	size := int64(len(b.data))
	if max(size, b.length) > b.limit {
		b.err = &http.MaxBytesError{Limit: b.limit}
		return
	}
	if len(b.data) == cap(b.data) {
		// One spare byte finds the end, or that the body is too long.
		next := min(max(4*size, firstSize), b.limit)
		if b.length <= 0 {
			next = min(max(2*size, 512), b.limit)
		} else if b.length >= size {
			next = min(next, b.length)
		}
		if b.err = b.budget.grow(b.account, b.taken.Load(), next-b.taken.Load()); b.err != nil {
			return
		}
		b.taken.Store(next)
		b.data = append(make([]byte, 0, next+1), b.data...)
	}
	n, err := b.source.Read(b.data[size:cap(b.data)])
	if b.data = b.data[:int(size)+n]; int64(len(b.data)) <= b.limit {
		b.err = err
	}
}

// Read implements [io.Reader].
func (b *Buffer) Read(p []byte) (int, error) {
	for !b.handed && b.read == len(b.data) && b.err == nil && len(p) > 0 {
		b.fill()
	}
	if b.read < len(b.data) {
		n := copy(p, b.data[b.read:])
		if b.read += n; b.handed && b.read == len(b.data) {
			b.data, b.read = nil, 0
			b.Free()
		}
		return n, nil
	}
	if b.handed && (b.err == nil || b.Refused() != nil) {
		return b.source.Read(p)
	}
	return 0, b.err
}

// Close closes the source, once the handler has the body.
func (b *Buffer) Close() error {
	if !b.handed {
		return nil
	}
	return b.source.Close()
}

// All returns the whole body, under a limit that replaces the first.
func (b *Buffer) All(limit int64) ([]byte, error) {
	if b == nil {
		return nil, nil
	}
	if b.limit = limit; int64(len(b.data)) > limit {
		return nil, &http.MaxBytesError{Limit: limit}
	}
	for b.err == nil {
		b.fill()
	}
	if errors.Is(b.err, io.EOF) {
		return b.data, nil
	}
	return nil, b.err
}

// Refused returns the error of a body that was too long or found no memory.
func (b *Buffer) Refused() error {
	if b == nil {
		return nil
	}
	if _, tooLong := errors.AsType[*http.MaxBytesError](b.err); tooLong || errors.Is(b.err, ErrBusy) || errors.Is(b.err, ErrAccountBusy) {
		return b.err
	}
	return nil
}

// Rewind makes b the body of r, from its start.
func (b *Buffer) Rewind(r *http.Request) {
	if b != nil {
		b.read, r.Body = 0, b
	}
}

// HandOver is Rewind for the last reader, who may read past the limit.
func (b *Buffer) HandOver(r *http.Request) {
	if b != nil {
		b.read, b.handed, r.Body = 0, true, b
	}
}

// Free returns the body's memory to the budget, as reading it to the end does. It
// may be called at any time after HandOver, and more than once.
func (b *Buffer) Free() {
	if b == nil {
		return
	}
	if n := b.taken.Swap(0); n > 0 {
		b.budget.free(b.account, n)
	}
}
