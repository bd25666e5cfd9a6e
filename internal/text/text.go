// Package text checks, hides and digests the text that users pass in.
package text

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/planlimit/planlimit/ledger"
)

// Check returns an error that completes "the account ...", unless s is at most
// maxBytes of UTF-8 without control characters.
func Check(s string, maxBytes int) error {
	switch {
	case len(s) > maxBytes:
		return fmt.Errorf("has %d bytes, and the most is %d", len(s), maxBytes)
	case printableASCII(s):
	case !utf8.ValidString(s) || strings.ContainsFunc(s, unicode.IsControl):
		return fmt.Errorf("%q is not UTF-8 text without control characters", s)
	}
	return nil
}

// printableASCII reports whether every byte of s is from ' ' to '~'. It runs on
// every request, so it tests eight bytes at a time.
func printableASCII(s string) bool {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	if len(s) < 8 {
		return !slices.ContainsFunc([]byte(s), func(c byte) bool { return c < ' ' || c > '~' })
	}
	// outside has the high bit set in a byte that is below or above.
	outside := func(word string) uint64 {
		x := binary.LittleEndian.Uint64([]byte(word))
		return x | (x + ones) | (x - ' '*ones)
	}
	found := outside(s[len(s)-8:])
	for ; len(s) > 8; s = s[8:] {
		found |= outside(s[:8])
	}
	return found&highs == 0
}

// Digest returns the first 16 bytes of the SHA-256 of s.
func Digest(s string) ledger.Key {
	var buffer [128]byte // keeps keys of any usual length off the heap
	sum := sha256.Sum256(append(buffer[:0], s...))
	return ledger.Key(sum[:len(ledger.Key{})])
}

// Encoding names the encoding of what should have been JSON in UTF-8, if its first
// bytes give another away.
func Encoding(b []byte) string {
	starts := func(prefix string) bool { return bytes.HasPrefix(b, []byte(prefix)) }
	switch {
	case starts("\x1f\x8b"):
		return "gzip"
	case starts("\x28\xb5\x2f\xfd"):
		return "zstd"
	case starts("\xff\xfe\x00\x00"), starts("\x00\x00"), len(b) > 3 && string(b[1:4]) == "\x00\x00\x00":
		return "UTF-32"
	case starts("\xff\xfe"), starts("\xfe\xff"), len(b) > 1 && (b[0] == 0 || b[1] == 0):
		return "UTF-16"
	}
	return ""
}

// Redact removes key from s, as it stands and as %q or a URL would spell it.
func Redact(s, key string) string {
	const mask = "[key]"
	quoted := strconv.Quote(key)
	return strings.NewReplacer(
		quoted[1:len(quoted)-1], mask, url.QueryEscape(key), mask, url.PathEscape(key), mask, key, mask,
	).Replace(s)
}

// RedactError returns an error that matches what err matches, but cannot be
// unwrapped or printed to reach the key.
func RedactError(err error, key string) error {
	return &redactedError{err, func() string { return Redact(err.Error(), key) }}
}

type redactedError struct {
	cause error
	text  func() string
}

func (e *redactedError) Error() string        { return e.text() }
func (e *redactedError) Is(target error) bool { return errors.Is(e.cause, target) }
