// Package rpc has interceptors for gRPC and Connect, to be copied: this file, and
// grpc.go or connect.go.
//
// A call is decided once, before its handler, and a stream is one call. The limit
// headers become metadata. A refusal by a limit is RESOURCE_EXHAUSTED, with the wait in
// a google.rpc.RetryInfo and planlimit's code in a google.rpc.ErrorInfo.
package rpc

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/planlimit/planlimit"
)

// An Interceptor limits the calls of a server.
type Interceptor struct {
	Limiter *planlimit.Limiter

	// Identify is as for HTTP, so planlimit.APIKey will do. Its request has the call's
	// context, metadata and peer address, and the procedure as its path.
	Identify planlimit.Identify

	// Routes has the cost, group and meters of procedures such as "/acme.v1.Reports/Run".
	// Any other is a plain call.
	Routes map[string][]planlimit.RouteOption
}

type decisionKey struct{}

// FromContext returns the decision for the call that a handler is serving, to settle
// or cancel it.
func FromContext(ctx context.Context) (planlimit.Decision, bool) {
	d, ok := ctx.Value(decisionKey{}).(planlimit.Decision)
	return d, ok
}

// A call is an RPC in terms that gRPC and Connect share.
type call struct {
	procedure, peer string
	header          http.Header

	serve  func(ctx context.Context, limits http.Header) error
	refuse func(refusal *planlimit.Refusal, limits http.Header) error
}

// intercept decides c, and then serves or refuses it.
func (in Interceptor) intercept(ctx context.Context, c call) error {
	r := &http.Request{Method: http.MethodPost, URL: &url.URL{Path: c.procedure}, Header: c.header, RemoteAddr: c.peer, Body: http.NoBody}
	caller, err := in.Identify(r.WithContext(ctx))
	if err != nil {
		return c.refuse(unidentified(ctx, err), nil)
	}

	// Holds end with Decide's context. The client may hang up on the decision, but must
	// not free its slot that way while the handler still runs.
	running, finished := context.WithCancel(context.WithoutCancel(ctx))
	defer finished()
	detach := context.AfterFunc(ctx, finished)
	d, err := in.Limiter.Decide(running, caller, in.Routes[c.procedure]...)
	detach()
	if err != nil && !d.Canceled {
		slog.ErrorContext(ctx, "a call could not be decided", "procedure", c.procedure, "error", err)
	}

	limits, refusal := d.Describe()
	if refusal != nil {
		return c.refuse(refusal, limits)
	}
	if d.Token() == "" { // A job's holds outlive the call.
		// This frees the slot before the client hears that the call is over. It fails if the
		// handler has settled, or if the store does, and then finished tries again and logs.
		defer func() { _ = d.SettleAll(ctx, nil) }()
	}
	return c.serve(context.WithValue(ctx, decisionKey{}, d), limits)
}

// unidentified returns the refusal for an error from Identify.
func unidentified(ctx context.Context, err error) *planlimit.Refusal {
	switch refusal, ok := errors.AsType[*planlimit.Refusal](err); {
	case ok:
		return refusal
	case errors.Is(err, planlimit.ErrMissingKey):
		return &planlimit.Refusal{Status: http.StatusUnauthorized, Code: planlimit.CodeMissingKey, Message: "An API key is required."}
	case errors.Is(err, planlimit.ErrInvalidKey):
		return &planlimit.Refusal{Status: http.StatusUnauthorized, Code: planlimit.CodeInvalidKey, Message: "The API key is not valid."}
	case ctx.Err() == nil:
		slog.ErrorContext(ctx, "a caller could not be identified", "error", err)
	}
	return &planlimit.Refusal{Status: http.StatusInternalServerError, Code: planlimit.CodeInternal, Message: "Something went wrong on our side."}
}

// codeOf returns a refusal's status code, whose number is the same in gRPC and Connect.
func codeOf(r *planlimit.Refusal) code.Code {
	switch {
	case len(r.Violated) > 0, r.Status == http.StatusTooManyRequests:
		return code.Code_RESOURCE_EXHAUSTED
	case r.Status == http.StatusUnauthorized:
		return code.Code_UNAUTHENTICATED
	case r.Status == http.StatusBadRequest:
		return code.Code_INVALID_ARGUMENT
	case r.Status == http.StatusServiceUnavailable:
		return code.Code_UNAVAILABLE
	case r.Status >= http.StatusInternalServerError:
		return code.Code_INTERNAL
	}
	return code.Code_PERMISSION_DENIED
}

func waitOf(r *planlimit.Refusal) time.Duration { return time.Duration(r.RetryAfter) * time.Second }

// detailsOf returns a refusal's error details. There is no RetryInfo if waiting cannot help.
func detailsOf(r *planlimit.Refusal) []proto.Message {
	details := []proto.Message{&errdetails.ErrorInfo{Reason: string(r.Code), Domain: "planlimit"}}
	if r.RetryAfter > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(waitOf(r))})
	}
	return details
}
