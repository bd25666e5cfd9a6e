package rpc

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"

	"github.com/planlimit/planlimit"
)

// Unary is a [grpc.UnaryServerInterceptor].
func (in Interceptor) Unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (resp any, err error) {
	err = in.interceptGRPC(ctx, info.FullMethod, func(ctx context.Context) (err error) {
		resp, err = handler(ctx, req)
		return err
	})
	return resp, err
}

// Stream is a [grpc.StreamServerInterceptor].
func (in Interceptor) Stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return in.interceptGRPC(stream.Context(), info.FullMethod, func(ctx context.Context) error {
		return handler(srv, streamWithContext{stream, ctx})
	})
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWithContext) Context() context.Context { return s.ctx }

// interceptGRPC ignores errors in setting metadata, which mean that the client has gone.
func (in Interceptor) interceptGRPC(ctx context.Context, procedure string, handler func(context.Context) error) error {
	c := call{procedure: procedure, header: http.Header{}}
	incoming, _ := metadata.FromIncomingContext(ctx)
	for name, values := range incoming {
		c.header[http.CanonicalHeaderKey(name)] = values
	}
	if p, ok := peer.FromContext(ctx); ok {
		c.peer = p.Addr.String()
	}
	c.serve = func(ctx context.Context, limits http.Header) error {
		_ = grpc.SetHeader(ctx, toMetadata(limits))
		return handler(ctx)
	}
	c.refuse = func(refusal *planlimit.Refusal, limits http.Header) error {
		// These are trailers, since a gRPC client retries no call that has had headers.
		trailer := toMetadata(limits)
		trailer.Set("grpc-retry-pushback-ms", pushback(waitOf(refusal)))
		_ = grpc.SetTrailer(ctx, trailer)
		return grpcError(refusal)
	}
	return in.intercept(ctx, c)
}

func toMetadata(h http.Header) metadata.MD {
	md := metadata.MD{}
	for name, values := range h {
		md.Set(name, values...)
	}
	return md
}

// pushback tells a client with a retry policy how long to wait. It would wait for next
// month too, so past a minute it is told not to retry.
func pushback(wait time.Duration) string {
	if wait <= 0 || wait > time.Minute {
		return "-1"
	}
	return strconv.FormatInt(wait.Milliseconds(), 10)
}

func grpcError(refusal *planlimit.Refusal) error {
	s := status.New(codes.Code(codeOf(refusal)), refusal.Message)
	for _, detail := range detailsOf(refusal) {
		if detailed, err := s.WithDetails(protoadapt.MessageV1Of(detail)); err == nil {
			s = detailed
		}
	}
	return s.Err()
}
