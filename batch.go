package planlimit

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
)

// A RecordCounter counts the records in the body of a bulk request. The text of
// its error is shown to the client.
type RecordCounter func(body []byte) (int, error)

// Batch makes a route refuse requests with more records than [Plan.MaxBatch]
// (413), or that count cannot read (400). Such a request spends no quota but
// counts towards rolling limits. An accepted one is one call, whatever its size.
//
// The body is read only after the limits have admitted the request, up to
// [MaxBody], and the handler can then read it as usual.
func Batch(count RecordCounter) RouteOption {
	if count == nil {
		panic("planlimit: Batch needs a RecordCounter, such as JSONArray")
	}
	return func(rt *route) { rt.records = count }
}

// MaxBody sets the size past which a [Batch] route refuses a body with a 413.
// The default is 16 MiB. It panics unless n is positive.
func MaxBody(n int64) RouteOption {
	if n <= 0 {
		panic(fmt.Errorf("planlimit: MaxBody(%d): the size must be positive", n))
	}
	return func(rt *route) { rt.maxBody = min(n, math.MaxInt64-1) }
}

func (l *Limiter) checkBatch(next http.Handler, rt *route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		rec := l.receiptIn(r.Context())
		if !rec.wouldRefuse() {
			if why := rt.inspect(r, rec.maxBatch); why != nil && !rec.refuseBatch(w, r, why) {
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

// inspect returns the reason to refuse r's batch, if there is one.
func (rt *route) inspect(r *http.Request, maxBatch int) *reason {
	body, err := peekBody(r, rt.maxBody)
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return batchTooLarge(fmt.Sprintf("The request body is larger than %d bytes.", tooLarge.Limit))
	}
	if err != nil {
		return invalidBatch("The request body could not be read to its end.")
	}
	switch n, err := rt.records(body); {
	case err != nil:
		return invalidBatch(fmt.Sprintf("The records could not be counted: %.200s.", err))
	case n > maxBatch:
		return batchTooLarge(fmt.Sprintf("The batch has %d records, and your plan allows %d.", n, maxBatch))
	}
	return nil
}

// peekBody returns r's body and, even after an error, leaves it to be read again.
func peekBody(r *http.Request, limit int64) ([]byte, error) {
	if r.ContentLength > limit {
		return nil, &http.MaxBytesError{Limit: limit}
	}
	if r.Body == nil {
		return nil, nil
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, limit+1))
	r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(body), r.Body), r.Body}
	if int64(len(body)) > limit {
		return nil, &http.MaxBytesError{Limit: limit}
	}
	return body, err
}

// refuseBatch gives the quota back, and reports whether the request goes on.
func (rec *receipt) refuseBatch(w http.ResponseWriter, r *http.Request, why *reason) (served bool) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.giveBackLocked(r.Context(), isQuota, nil)
	c := rec.limiter.newCall()
	defer c.release()
	c.resume(rec)
	c.useLimits(rec.groups, 0)
	c.onlyRead()
	c.charge(r.Context())
	c.reason, c.err, c.wait = why, errors.New("planlimit: "+why.message), 0
	return rec.amend(w, r, c, false)
}
