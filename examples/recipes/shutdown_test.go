package recipes_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/planlimit/planlimit"
)

// Server.Shutdown waits for streams but does not end them, and a reservation that is
// still open when the process exits is never billed. So tell the streams to end, let
// each settle what it has sent, and close the store last.
func Example_shuttingDownWithStreamsOpen() {
	plans := planlimit.Plans{"free": {Limits: []planlimit.Limit{planlimit.PerMonth(10_000).Of("tokens")}}}
	caller := planlimit.Caller{Account: "acme", Plan: "free"}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, func(*http.Request) (planlimit.Caller, error) { return caller, nil })
	if err != nil {
		panic(err)
	}
	tokens := make(chan string, 1) // stands for a model
	tokens <- "Hello"

	stopping, stopStreams := context.WithCancel(context.Background())
	defer stopStreams()
	stream := lim.Route(planlimit.Reserve("tokens", 1000))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d, _ := planlimit.FromContext(r.Context())
		sent := int64(0)
		defer func() {
			if err := d.SettleAll(r.Context(), planlimit.Amounts{"tokens": sent}); err != nil {
				log.Print(err)
			}
		}()
		for {
			select {
			case token := <-tokens:
				fmt.Fprintf(w, "data: %s\n\n", token)
				if http.NewResponseController(w).Flush() != nil {
					return
				}
				sent++
			case <-r.Context().Done():
				return
			case <-stopping.Done():
				return
			}
		}
	}))

	var handlers sync.WaitGroup // Shutdown does not wait for WebSockets, nor Close for anything.
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handlers.Add(1)
		defer handlers.Done()
		stream.ServeHTTP(w, r)
	})}
	server.RegisterOnShutdown(stopStreams)
	shutDown := func(ctx context.Context) {
		if server.Shutdown(ctx) != nil {
			server.Close() // frees a handler whose client has stopped reading
		}
		handlers.Wait()
		// Now call Close on a Redis, SQL or failover store, and log its error.
	}

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	go func() { _ = server.Serve(listener) }()
	resp, err := http.Get("http://" + listener.Addr().String())
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	printUsage := func() {
		usage, err := lim.Usage(context.Background(), caller)
		if err != nil {
			panic(err)
		}
		fmt.Println("billed", usage[0].Used, "held", usage[0].Held)
	}
	printUsage()

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	shutDown(ctx) // in a service, once signal.NotifyContext is done
	printUsage()
	body, err := io.ReadAll(resp.Body)
	fmt.Printf("%q %v\n", body, err)
	// Output:
	// billed 0 held 1000
	// billed 1 held 0
	// "data: Hello\n\n" <nil>
}
