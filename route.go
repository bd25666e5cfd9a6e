package planlimit

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/planlimit/planlimit/internal/body"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
)

// A RouteOption describes the requests of a [Limiter.Route], or a call to
// [Limiter.Decide]. Where two set the same thing, the later wins.
type RouteOption func(*route)

type route struct {
	ask        plan.Ask
	opts       []RouteOption // that made it
	costFunc   func(*http.Request) int64
	perRequest []func(*http.Request) ([]RouteOption, error)
	records    func(body []byte, most int) (int, error)
	maxBody    int64

	templates *tally.Templates // nil for a route that serves one request
	err       error            // for which that request is refused
}

// newRoute returns the route that opts make of a request that already asks for base.
func newRoute(base *plan.Ask, opts []RouteOption) *route {
	rt := &route{ask: base.Clone(), opts: opts, maxBody: 16 << 20}
	for _, opt := range opts {
		opt(rt)
	}
	return rt
}

// Group applies the limits marked [Limit.On] that name, beside the plan's others.
func Group(name string) RouteOption {
	return func(rt *route) {
		if !slices.Contains(rt.ask.Groups, name) {
			rt.ask.Groups = append(rt.ask.Groups, name)
		}
	}
}

// Cost sets what each request counts against quotas, which is otherwise 1. A
// cost of 0 passes a quota that is used up.
func Cost(n int64) RouteOption {
	return func(rt *route) { rt.ask.Cost, rt.costFunc = n, nil }
}

// Use charges n to the limits on a meter ([Limit.Of]) when the request is admitted.
// Those limits can refuse only requests that name the meter. A request may name 16
// meters.
func Use(meter string, n int64) RouteOption {
	return func(rt *route) { rt.ask.SetAmount(plan.Amount{Meter: meter, N: n}) }
}

// Reserve is like [Use], but only holds n until [Decision.SettleAll] gives the true
// amount. A hold counts against limits, so reserving the worst case makes a budget a
// hard cap, but it is in no statement and sends no event. To bill afterwards without
// an estimate, reserve 1.
//
// A handler that returns without settling is charged n. Holds are renewed for as long
// as the request runs, and those of a process that dies lapse within 30 seconds.
func Reserve(meter string, n int64) RouteOption {
	return func(rt *route) { rt.ask.SetAmount(plan.Amount{Meter: meter, N: n, Reserved: true}) }
}

// Label gives the request a value for the limits marked [Limit.Per] that name, in place
// of any in [Caller.Labels]. A request may have 16 labels, and a name that no plan has
// is an error.
func Label(name, value string) RouteOption {
	return func(rt *route) { rt.ask.SetLabel(plan.Label{Name: name, Value: value}) }
}

// CostFunc is like [Cost], but works it out for each request. It may read the body, as
// in [PerRequest]. A negative cost gives a 500. For a cost that only the handler knows,
// see [Decision.Settle].
func CostFunc(cost func(*http.Request) int64) RouteOption {
	if cost == nil {
		panic("planlimit: CostFunc: the function is nil")
	}
	return func(rt *route) { rt.costFunc = cost }
}

// PerRequest adds the options that f returns for each request, such as the group of a
// model that the body names. It may read the body, up to [MaxBody], and the handler
// still gets all of it. In f, [FromContext] gives a decision that has only its Caller.
//
// An error from f refuses the request at no cost: as a [*Refusal] says, or else with a
// 400 that shows the error's text. Options that are no good, such as a group that no
// plan names, give a 500, so f should check what the client has chosen.
func PerRequest(f func(*http.Request) ([]RouteOption, error)) RouteOption {
	if f == nil {
		panic("planlimit: PerRequest: the function is nil")
	}
	return func(rt *route) { rt.perRequest = append(rt.perRequest, f) }
}

func (rt *route) readsBody() bool {
	return rt.costFunc != nil || rt.perRequest != nil || rt.records != nil
}

// forRequest returns the route as its functions make it for r. They read buffer.
func (rt *route) forRequest(r *http.Request, buffer *body.Buffer, caller *Caller) *route {
	if rt.costFunc == nil && rt.perRequest == nil {
		return rt
	}
	own := new(*rt)
	own.ask, own.perRequest, own.templates = rt.ask.Clone(), slices.Clip(rt.perRequest), nil
	if own.perRequest != nil {
		r = r.WithContext(context.WithValue(r.Context(), exchangeKey{}, new(caller.keyless(digest{}))))
	}
	for i := 0; i < len(own.perRequest) && own.err == nil; i++ {
		var opts []RouteOption
		buffer.Rewind(r)
		opts, own.err = own.perRequest[i](r)
		for _, opt := range opts {
			opt(own)
		}
	}
	if own.costFunc != nil && own.err == nil {
		buffer.Rewind(r)
		own.ask.Cost = own.costFunc(r)
	}
	if err := buffer.Refused(); err != nil {
		own.err = bodyRefusal(err)
	} else if _, isRefusal := errors.AsType[*Refusal](own.err); own.err != nil && !isRefusal {
		own.err = &Refusal{Status: http.StatusBadRequest, Code: CodeInvalidRequest, Message: fmt.Sprintf("The request is not valid: %.200s.", own.err)}
	}
	return own
}

// MaxBody sets the size past which a body that the route reads is refused with a 413.
// The default is 16 MiB. It panics unless n is positive.
func MaxBody(n int64) RouteOption {
	if n <= 0 {
		panic(fmt.Errorf("planlimit: MaxBody(%d): the size must be positive", n))
	}
	return func(rt *route) { rt.maxBody = min(n, math.MaxInt64-1) }
}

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
	bounded := body.Bounded(count)
	return func(rt *route) { rt.records = bounded }
}

// What encoding/json accepts as a name in a struct tag.
var validField = regexp.MustCompile(`^[\pL\p{Nd}!#$%&()*+\-./:;<=>?@\[\]^_{|}~ ]*$`)

// JSONArray counts the elements of the array in the named field of a JSON
// object or, if field is empty, of the array that is the whole body. It counts
// what encoding/json would decode into a struct: the field matches in any letter
// case, the last of several wins, and a missing or null one has no records. It
// panics on a name that a struct tag cannot hold.
func JSONArray(field string) RecordCounter {
	if !validField.MatchString(field) {
		panic(fmt.Errorf("planlimit: JSONArray(%q): encoding/json cannot name such a field", field))
	}
	return body.Array(field).Count
}

// inspect returns the reason to refuse r's batch, if there is one.
func (rt *route) inspect(r *http.Request, buffer *body.Buffer, maxBatch int) *Refusal {
	data, err := buffer.All(rt.maxBody)
	if err != nil {
		return bodyRefusal(err)
	}
	const worthCounting = 10_000 // past the plan's size, for the message
	n, err := rt.records(data, min(maxBatch, math.MaxInt-worthCounting)+worthCounting)
	switch encoding := r.Header.Get("Content-Encoding"); {
	case errors.Is(err, body.ErrTooMany):
		return batchTooLarge("The batch has over %d records, and your plan allows %d.", n, maxBatch)
	case err != nil && encoding != "" && !strings.EqualFold(encoding, "identity"):
		return invalidBatch("The records could not be counted: the body has the Content-Encoding %.32q, and must have none.", encoding)
	case err != nil:
		return invalidBatch("The records could not be counted: %.200s.", err.Error())
	case n > maxBatch:
		return batchTooLarge("The batch has %d records, and your plan allows %d.", n, maxBatch)
	}
	return nil
}

// bodyRefusal returns the refusal of a body that could not be read.
func bodyRefusal(err error) *Refusal {
	tooLarge, isTooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case isTooLarge:
		return &Refusal{Status: http.StatusRequestEntityTooLarge, Code: CodeBatchTooLarge, Message: fmt.Sprintf("The request body is larger than %d bytes.", tooLarge.Limit)}
	case errors.Is(err, body.ErrAccountBusy):
		return &Refusal{Status: http.StatusTooManyRequests, Code: CodeRateLimited, Message: "Too many large requests at once. Please slow down.", RetryAfter: 1}
	case errors.Is(err, body.ErrBusy):
		return &Refusal{Status: http.StatusServiceUnavailable, Code: CodeUnavailable, Message: "The service is busy with large requests. Please try again.", RetryAfter: 1}
	}
	return &Refusal{Status: http.StatusBadRequest, Code: CodeInvalidBatch, Message: "The request body could not be read to its end."}
}

func batchTooLarge(format string, records, maxBatch int) *Refusal {
	return &Refusal{Status: http.StatusRequestEntityTooLarge, Code: CodeBatchTooLarge, Message: fmt.Sprintf(format, records, maxBatch)}
}

func invalidBatch(format, cause string) *Refusal {
	return &Refusal{Status: http.StatusBadRequest, Code: CodeInvalidBatch, Message: fmt.Sprintf(format, cause)}
}
