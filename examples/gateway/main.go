// Gateway puts plans in front of a service that knows nothing of them.
//
//	go run ./examples/gateway -upstream http://localhost:9000
//	curl -i -H 'X-API-Key: demo-free' localhost:8080/
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/planlimit/planlimit"
)

// lookup stands for a query of your own database.
func lookup(_ context.Context, key string) (planlimit.Caller, error) {
	if key != "demo-free" {
		return planlimit.Caller{}, planlimit.ErrInvalidKey
	}
	return planlimit.Caller{Account: "acme", Key: "key_1", Plan: "free"}, nil
}

func newGateway(upstream string, store planlimit.Store, plans planlimit.Plans) (http.Handler, error) {
	target, err := url.Parse(upstream)
	if err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" {
		return nil, fmt.Errorf("-upstream is %q: give a URL such as http://localhost:9000", upstream)
	}
	// The proxy answers 502 when the upstream service fails, so that is not billed either.
	lim, err := planlimit.New(store, plans, planlimit.APIKey(lookup),
		planlimit.WithRefunds(func(status int) bool { return status >= 500 }))
	if err != nil {
		return nil, err
	}

	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(target)
		r.SetXForwarded()
		// The upstream service learns who is calling, but not their key.
		d, _ := planlimit.FromContext(r.In.Context())
		r.Out.Header.Set("X-Account", d.Caller.Account)
		r.Out.Header.Del("Authorization")
		r.Out.Header.Del("X-API-Key")
	}}
	return lim.Handler(planlimit.KeepHeaders(proxy)), nil
}

func main() {
	addr := flag.String("addr", "localhost:8080", "where to listen")
	upstream := flag.String("upstream", "", "the URL of the service")
	flag.Parse()

	gateway, err := newGateway(*upstream, planlimit.NewMemoryStore(), planlimit.DefaultPlans())
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Addr: *addr, Handler: gateway, ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServe())
}
