package planlimit

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
)

// JavaScript timers overflow soon after this many seconds and fire at once, so
// a 429, which clients retry by themselves, never asks for more.
const maxRetryAfter = 2_000_000

// respond sets the limit headers and, unless the call is served, writes its
// refusal.
func (c *call) respond(w http.ResponseWriter, r *http.Request) (served bool) {
	if c.counted && !c.shadow {
		c.setLimitHeaders(w.Header())
	}
	if c.reason == nil {
		return true
	}
	if c.reason == storeFailed || c.reason == internalError {
		c.log.Error(r.Context(), "planlimit: a request could not be decided", c.err)
	}
	if served = c.served(); !served {
		c.writeRefusal(w, r)
	}
	return served
}

func (c *call) writeRefusal(w http.ResponseWriter, r *http.Request) {
	h, why, id := w.Header(), c.reason, c.refusalID(r.Context())
	retryAfter := ceilSeconds(c.wait)
	if why.status == http.StatusTooManyRequests {
		retryAfter = min(retryAfter, maxRetryAfter)
	}
	if retryAfter > 0 {
		h[headerRetryAfter] = c.value(c.decimal(retryAfter))
	}
	h[headerRequestID] = c.value(id)
	h["Cache-Control"] = c.value("no-store")
	switch why {
	case missingKey:
		h["Www-Authenticate"] = c.value(`Bearer realm="api"`)
	case invalidKey:
		h["Www-Authenticate"] = c.value(`Bearer realm="api", error="invalid_token"`)
	}
	if c.format != nil {
		c.format(w, r, Refusal{
			Status: why.status, Code: why.code, Message: why.message,
			RetryAfter: retryAfter, RequestID: id, Violated: c.violated(),
		})
		return
	}

	b := c.buffer[:0]
	b = append(b, why.bodyHead...)
	if retryAfter > 0 {
		b = strconv.AppendInt(append(b, `,"retry_after":`...), retryAfter, 10)
	}
	b = append(append(append(b, `,"request_id":"`...), id...), `"}`...)
	c.buffer = b
	h["Content-Type"] = c.value("application/json")
	w.WriteHeader(why.status)
	_, _ = w.Write(b) // it fails only if the client has gone
}

// refusalID returns an id that needs no escaping in a header, JSON or HTML.
func (c *call) refusalID(ctx context.Context) string {
	if c.requestID != nil {
		if id := c.requestID(ctx); id != "" {
			const maxBytes = 128
			id = (&url.URL{Path: id[:min(len(id), maxBytes)]}).EscapedPath()
			return id[:min(len(id), maxBytes)]
		}
	}
	var random [8]byte
	binary.LittleEndian.PutUint64(random[:], rand.Uint64())
	c.buffer = hex.AppendEncode(append(c.buffer[:0], "req_"...), random[:6])
	return c.text(c.buffer)
}

func (c *call) violated() (names []string) {
	for i, l := range c.limits {
		if c.counted && c.req.Counts[i].Refused {
			names = append(names, l.name)
		}
	}
	return names
}
