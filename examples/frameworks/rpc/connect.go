package rpc

import (
	"context"
	"maps"
	"net/http"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connectproto"

	"github.com/planlimit/planlimit"
)

// Connect is a [connect.ServerInterceptor], for unary calls and streams alike.
func (in Interceptor) Connect(next connect.ServerFunc) connect.ServerFunc {
	return func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
		info, _ := connect.CallInfoForServerContext(ctx) // A Server always sets it.
		c := call{procedure: spec.Procedure, peer: info.PeerAddr, header: maps.Collect(info.RequestHeader().All())}
		setHeaders := func(limits http.Header) {
			for name, values := range limits {
				info.ResponseHeader().SetValues(name, values)
			}
		}
		c.serve = func(ctx context.Context, limits http.Header) error {
			setHeaders(limits)
			return next(ctx, spec, stream)
		}
		c.refuse = func(refusal *planlimit.Refusal, limits http.Header) error {
			setHeaders(limits)
			return connectError(refusal)
		}
		return in.intercept(ctx, c)
	}
}

func connectError(refusal *planlimit.Refusal) error {
	refused := connect.NewError(connect.Code(codeOf(refusal)), refusal.Message)
	for _, message := range detailsOf(refusal) {
		if detail, err := connectproto.NewErrorDetail(message); err == nil {
			refused = refused.WithDetail(detail)
		}
	}
	return refused
}
