package body

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"

	"github.com/planlimit/planlimit/internal/text"
)

// An Array names the JSON array with a bulk request's records: a field of the
// object that is the body or, if it is empty, the body itself.
type Array string

// Count returns the number of records that encoding/json would decode.
func (a Array) Count(body []byte) (int, error) { return a.countUpTo(body, math.MaxInt) }

// ErrTooMany comes with the count of a body that has more records yet.
var ErrTooMany = errors.New("more records than are worth counting")

// Bounded returns count as a function that may give up with [ErrTooMany] once it
// has passed a bound. Only [Array.Count] can do that. It is known by its code, and
// tells its Array through its error.
func Bounded(count func([]byte) (int, error)) func(body []byte, most int) (int, error) {
	if reflect.ValueOf(count).Pointer() == reflect.ValueOf(Array("").Count).Pointer() {
		_, err := count([]byte("0"))
		if wrong, ok := errors.AsType[shapeError](err); ok {
			return wrong.array.countUpTo
		}
	}
	return func(body []byte, _ int) (int, error) { return count(body) }
}

type shapeError struct{ array Array }

func (e shapeError) Error() string {
	if e.array == "" {
		return "the body must be an array"
	}
	return fmt.Sprintf("the body must be an object whose field %q is an array", string(e.array))
}

func (a Array) countUpTo(body []byte, most int) (int, error) {
	if encoding := text.Encoding(body); encoding != "" {
		return 0, fmt.Errorf("the body is in %s, and must be plain JSON in UTF-8", encoding)
	}
	if bytes.HasPrefix(body, []byte("\uFEFF")) {
		return 0, errors.New("the body starts with a byte-order mark, which JSON does not allow")
	}
	c := counter{scanner: scanner{data: body}, most: most}
	at := c.space(0)
	switch {
	case a == "":
		at = c.records(at, 0)
	case c.is(at, '{'):
		at = c.object(at, 0, func(name []byte, at int) int {
			if a.matches(name) {
				return c.records(at, 1)
			}
			return c.value(at, 1)
		})
	default:
		at, c.misshapen = c.value(at, 0), !c.is(at, 'n')
	}
	if at = c.space(at); at < len(body) {
		c.fail(at)
	}
	switch {
	case c.count > most:
		return most, ErrTooMany
	case c.failed && c.failedAt >= len(body):
		return 0, fmt.Errorf("malformed JSON at byte %d: unexpected end of JSON input", len(body))
	case c.failed:
		return 0, fmt.Errorf("malformed JSON at byte %d: unexpected %+q", c.failedAt+1, body[c.failedAt:c.failedAt+1])
	case c.misshapen:
		return 0, shapeError{a}
	}
	return c.count, nil
}

// matches reports whether encoding/json would take a quoted name for a's.
func (a Array) matches(quoted []byte) bool {
	var name string
	if bytes.IndexByte(quoted, '\\') >= 0 && json.Unmarshal(quoted, &name) == nil {
		return bytes.EqualFold([]byte(name), []byte(a))
	}
	return bytes.EqualFold(quoted[1:len(quoted)-1], []byte(a))
}

type counter struct {
	scanner
	count, most int
	misshapen   bool
}

// records scans the value that should be the array, or null.
func (c *counter) records(at, depth int) int {
	if c.is(at, '[') {
		at, c.count = c.array(at, depth, c.most)
		return at
	}
	c.count, c.misshapen = 0, c.misshapen || !c.is(at, 'n')
	return c.value(at, depth)
}
