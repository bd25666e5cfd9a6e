package client

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"
)

// maxPeek is far more than any refusal needs, and little enough to hold for
// every waiting request.
const maxPeek = 16 << 10

// A peekedBody gives a reader everything that the original body would have,
// its error included.
type peekedBody struct {
	io.Reader
	io.Closer
	start []byte
}

// peekBody returns at most maxPeek bytes from the start of resp's body, and
// leaves the whole body readable. A body that ends sooner is closed, which
// frees its connection.
func peekBody(resp *http.Response) []byte {
	original := resp.Body
	if original == nil || original == http.NoBody {
		return nil
	}
	if peeked, ok := original.(*peekedBody); ok {
		return peeked.start
	}
	start, err := io.ReadAll(io.LimitReader(original, maxPeek))
	rest := original
	if err != nil || len(start) < maxPeek {
		original.Close()
		rest = io.NopCloser(errorReader{cmp.Or(err, io.EOF)})
	}
	resp.Body = &peekedBody{io.MultiReader(bytes.NewReader(start), rest), rest, start}
	return start
}

type errorReader struct{ err error }

func (r errorReader) Read([]byte) (int, error) { return 0, r.err }

func closeBody(body io.Closer) {
	if body != nil {
		body.Close()
	}
}

// A refusalBody is what the three body formats say, in common terms.
type refusalBody struct {
	status     int64
	code       string
	requestID  string
	retryAfter time.Duration
	policies   []string
	overQuota  bool // the problem type is quota-exceeded
}

const quotaExceededType = "https://iana.org/assignments/http-problem-types#quota-exceeded"

// parseBody reads planlimit's default envelope, problem details or Expand's
// tag. It goes by the fields, since Content-Type is often wrong on errors.
func parseBody(data []byte) refusalBody {
	var wire struct {
		Status     json.RawMessage `json:"status"` // "error" in the envelope, a number in problem details
		HTTPStatus json.RawMessage `json:"http_status"`
		RetryAfter json.RawMessage `json:"retry_after"`
		Code       string          `json:"code"`
		Tag        string          `json:"_tag"`
		Type       string          `json:"type"`
		RequestID  string          `json:"request_id"`
		Policies   []string        `json:"violated-policies"`
	}
	// A field of the wrong type is skipped, and leaves the others good.
	if err := json.Unmarshal(data, &wire); err != nil {
		if _, wrongType := errors.AsType[*json.UnmarshalTypeError](err); !wrongType {
			return refusalBody{}
		}
	}
	body := refusalBody{
		status:    max(parseCount(string(wire.Status)), parseCount(string(wire.HTTPStatus))),
		code:      label(cmp.Or(wire.Code, wire.Tag)),
		requestID: label(wire.RequestID),
		overQuota: wire.Type == quotaExceededType,
	}
	body.retryAfter, _ = parseSeconds(string(wire.RetryAfter))
	for _, name := range wire.Policies[:min(len(wire.Policies), maxPolicies)] {
		if label(name) != "" {
			body.policies = append(body.policies, name)
		}
	}
	return body
}
