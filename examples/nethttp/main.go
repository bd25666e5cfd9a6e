// Nethttp serves a small API behind planlimit, with only the router of net/http.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/planlimit/planlimit"
)

// callers stands in for your database. A real one holds digests of its keys.
// A caller's Key is the key's id, and never the secret.
var callers = map[string]planlimit.Caller{
	"sk_free":   {Account: "hobbyist", Key: "key-1", Plan: "free"},
	"sk_growth": {Account: "acme", Key: "key-2", Plan: "growth"},
}

func lookup(_ context.Context, key string) (planlimit.Caller, error) {
	caller, ok := callers[key]
	if !ok {
		return planlimit.Caller{}, planlimit.ErrInvalidKey
	}
	return caller, nil
}

func newAPI(opts ...planlimit.Option) (http.Handler, error) {
	lim, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), planlimit.APIKey(lookup), opts...)
	if err != nil {
		return nil, err
	}
	expensive := lim.Route(planlimit.Cost(10))
	bulk := lim.Route(planlimit.Group("bulk"), planlimit.Batch(planlimit.JSONArray("records")))

	// Each route has one middleware, so a request makes one trip to the store.
	mux := http.NewServeMux()
	mux.Handle("GET /v1/hello", lim.Handler(say("hello")))
	mux.Handle("GET /v1/report", expensive(say("your report")))
	mux.Handle("POST /v1/import", bulk(say("imported")))
	mux.Handle("GET /healthz", say("ok")) // no limiter, so it needs no key
	return mux, nil
}

func say(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, text) }
}

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "the address to listen on")
	flag.Parse()

	api, err := newAPI()
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", *addr)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("Try: curl -i -H 'X-API-Key: sk_free' http://%s/v1/hello\n", listener.Addr())
	server := &http.Server{Handler: api, ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.Serve(listener))
}
