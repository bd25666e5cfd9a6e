package header

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"net/url"
)

// SetRefusal sets the headers that every refusal has. retryAfter is in seconds, or zero.
func (s *Scratch) SetRefusal(h http.Header, retryAfter int64, id string) {
	if retryAfter > 0 {
		h[RetryAfter] = s.Value(s.Decimal(retryAfter))
	}
	h[RequestID] = s.Value(id)
	h["Cache-Control"] = s.Value("no-store")
}

// SafeID returns a request's id so that it needs no escaping in a header, JSON or HTML.
// For an empty one it makes one up.
func (s *Scratch) SafeID(id string) string {
	if id != "" {
		const maxBytes = 128
		id = (&url.URL{Path: id[:min(len(id), maxBytes)]}).EscapedPath()
		return id[:min(len(id), maxBytes)]
	}
	var random [8]byte
	binary.LittleEndian.PutUint64(random[:], rand.Uint64())
	s.Buffer = hex.AppendEncode(append(s.Buffer[:0], "req_"...), random[:6])
	return s.Text(s.Buffer)
}
