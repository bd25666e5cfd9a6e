package rpc_test

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"connectrpc.com/connect/v2/connectproto"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/planlimit/planlimit/examples/frameworks/rpc"
)

// The messages and procedures are those of gRPC's health service, which needs no
// generated code of ours.
const (
	unary  = healthpb.Health_Check_FullMethodName
	stream = healthpb.Health_Watch_FullMethodName
)

type (
	request  = healthpb.HealthCheckRequest
	response = healthpb.HealthCheckResponse
)

// A handler is the body of both procedures. Its panic is recovered outside the limiter.
type handler func(context.Context) error

// An answer is what a client learns from a call.
type answer struct {
	code      codes.Code
	reason    string
	wait      int64 // seconds, from RetryInfo
	remaining string
}

func (a *answer) addDetail(detail any) {
	switch detail := detail.(type) {
	case *errdetails.ErrorInfo:
		a.reason = detail.GetReason()
	case *errdetails.RetryInfo:
		a.wait = detail.GetRetryDelay().GetSeconds()
	}
}

type client func(ctx context.Context, procedure, key string) answer

func recoverTo(err *error) {
	if recover() != nil {
		*err = errors.New("the handler panicked")
	}
}

type healthServer struct {
	healthpb.UnimplementedHealthServer
	handler handler
}

func (s healthServer) Check(ctx context.Context, _ *request) (*response, error) {
	return &response{}, s.handler(ctx)
}

func (s healthServer) Watch(_ *request, stream grpc.ServerStreamingServer[response]) error {
	return errors.Join(stream.Send(&response{}), s.handler(stream.Context()))
}

func serveGRPC(t *testing.T, in rpc.Interceptor, h handler, opts ...grpc.DialOption) client {
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (_ any, err error) {
			defer recoverTo(&err)
			return next(ctx, req)
		}, in.Unary),
		grpc.ChainStreamInterceptor(func(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) (err error) {
			defer recoverTo(&err)
			return next(srv, ss)
		}, in.Stream))
	healthpb.RegisterHealthServer(server, healthServer{handler: h})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient(listener.Addr().String(), append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })

	return func(ctx context.Context, procedure, key string) (a answer) {
		var header, trailer metadata.MD
		ctx = metadata.AppendToOutgoingContext(ctx, "x-api-key", key)
		responses, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: procedure == stream}, procedure, grpc.Header(&header), grpc.Trailer(&trailer))
		if err == nil {
			_ = responses.SendMsg(&request{}) // Its error is also that of RecvMsg.
		}
		for err == nil {
			err = responses.RecvMsg(&response{})
		}
		if !errors.Is(err, io.EOF) {
			a.code = status.Code(err)
		}
		for _, detail := range status.Convert(err).Details() {
			a.addDetail(detail)
		}
		for _, value := range metadata.Join(header, trailer).Get("x-ratelimit-remaining") {
			a.remaining += value
		}
		return a
	}
}

func serveConnect(t *testing.T, in rpc.Interceptor, h handler) client {
	specs := map[string]connect.Spec{
		unary:  {Procedure: unary, StreamType: connect.StreamTypeUnary},
		stream: {Procedure: stream, StreamType: connect.StreamTypeServer},
	}
	server := connect.NewServer(func(next connect.ServerFunc) connect.ServerFunc {
		return func(ctx context.Context, spec connect.Spec, s connect.ServerStream) (err error) {
			defer recoverTo(&err)
			return next(ctx, spec, s)
		}
	}, in.Connect)
	for spec := range maps.Values(specs) {
		server.Register(connect.Method{Spec: spec, Handler: func(ctx context.Context, _ connect.Spec, s connect.ServerStream) error {
			if err := errors.Join(s.Receive(&request{}), h(ctx)); err != nil {
				return err
			}
			return s.Send(&response{})
		}})
	}
	mux := http.NewServeMux()
	connecthttp.Mount(mux, server)
	web := httptest.NewUnstartedServer(mux)
	web.EnableHTTP2 = true
	web.StartTLS()
	t.Cleanup(web.Close)
	c := connect.NewClient(connecthttp.NewTransport(web.Client(), web.URL))

	return func(ctx context.Context, procedure, key string) (a answer) {
		ctx, info := connect.NewClientContext(ctx)
		info.RequestHeader().Set("X-API-Key", key)
		var err error
		if procedure == unary {
			err = c.CallUnary(ctx, specs[unary], &request{}, &response{})
		} else {
			var responses connect.ClientStream
			for responses, err = c.CallServerStream(ctx, specs[stream], &request{}); err == nil; {
				err = responses.Receive(&response{})
			}
		}
		if refused, ok := errors.AsType[*connect.Error](err); ok && !errors.Is(err, io.EOF) {
			a.code = codes.Code(refused.Code())
			for _, detail := range refused.Details() {
				message, _ := connectproto.UnmarshalErrorDetail(detail)
				a.addDetail(message)
			}
		}
		a.remaining = info.ResponseHeader().Get("X-RateLimit-Remaining")
		return a
	}
}
