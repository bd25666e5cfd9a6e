package rpc_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/examples/frameworks/rpc"
)

func ExampleInterceptor_grpc() {
	plans := planlimit.Plans{"free": {Limits: []planlimit.Limit{planlimit.PerHour(1)}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil)
	if err != nil {
		log.Fatal(err)
	}
	identify := planlimit.ByAddress("free", planlimit.PeerAddress)

	limit := rpc.Interceptor{Limiter: lim, Identify: identify}
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(limit.Unary), grpc.ChainStreamInterceptor(limit.Stream))

	healthpb.RegisterHealthServer(server, health.NewServer())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		panic(err)
	}
	defer conn.Close()
	for range 2 {
		_, err := healthpb.NewHealthClient(conn).Check(context.Background(), &healthpb.HealthCheckRequest{})
		fmt.Println(status.Code(err))
	}
	// Output:
	// OK
	// ResourceExhausted
}

func ExampleInterceptor_Connect() {
	plans := planlimit.Plans{"free": {Limits: []planlimit.Limit{planlimit.PerHour(1)}}}
	now := time.Now()
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil, planlimit.WithClock(func() time.Time { return now }))
	if err != nil {
		log.Fatal(err)
	}
	identify := planlimit.ByAddress("free", planlimit.PeerAddress)

	limit := rpc.Interceptor{Limiter: lim, Identify: identify}
	server := connect.NewServer(limit.Connect)

	server.Register(connect.Method{ // as generated code does
		Spec: connect.Spec{Procedure: healthpb.Health_Check_FullMethodName},
		Handler: func(_ context.Context, _ connect.Spec, stream connect.ServerStream) error {
			return stream.Send(&healthpb.HealthCheckResponse{})
		},
	})
	mux := http.NewServeMux()
	connecthttp.Mount(mux, server)

	for range 2 {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, healthpb.Health_Check_FullMethodName, strings.NewReader("{}"))
		r.Header.Set("Content-Type", "application/json")
		mux.ServeHTTP(w, r)
		fmt.Println(w.Code, w.Header().Values("Retry-After"))
	}
	// Output:
	// 200 []
	// 429 [3600]
}
