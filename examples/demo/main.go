// Command demo serves a small API with a Free, a Growth and an Enterprise key,
// and prints requests to try on it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/planlimit/planlimit"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string, out io.Writer) (err error) {
	flags := flag.NewFlagSet("demo", flag.ExitOnError)
	addr := flags.String("addr", "127.0.0.1:8080", "the `address` to listen on")
	redisAddr := flags.String("redis", "", "keep the counts in the Redis at this `address`")
	sqliteFile := flags.String("sqlite", "", "keep the counts in this SQLite `file`")
	plansFile := flags.String("plans", "", "read the plans from this JSON `file`, and again on SIGHUP (see examples/demo/plans.json)")
	_ = flags.Parse(args) // it exits on an error

	store, closeStore, err := openStore(ctx, *redisAddr, *sqliteFile)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeStore()) }()
	if err := seed(ctx, store, time.Now()); err != nil {
		return err
	}
	lim, err := planlimit.New(store, planlimit.DefaultPlans(), identify, planlimit.WithName(limiterName),
		planlimit.WithStoreTimeout(5*time.Second)) // a laptop may be busy
	if err != nil {
		return err
	}
	server := &http.Server{Handler: api(lim), ReadHeaderTimeout: 5 * time.Second}
	reload := make(chan os.Signal, 1)
	if *plansFile != "" {
		if err := loadPlans(lim, *plansFile); err != nil {
			return err
		}
		signal.Notify(reload, syscall.SIGHUP)
		defer signal.Stop(reload)
	}

	listener, err := net.Listen("tcp", *addr)
	if err != nil {
		return err
	}
	text := fmt.Sprintf(tour, "http://"+listener.Addr().String())
	if *plansFile != "" {
		text += fmt.Sprintf("\nNew plans, once you have edited %s:\n  kill -HUP %d\n", *plansFile, os.Getpid())
	}
	fmt.Fprint(out, text)
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	for {
		select {
		case <-reload:
			if err := loadPlans(lim, *plansFile); err != nil {
				fmt.Fprintln(out, "The old plans stay:", err)
			} else {
				fmt.Fprintln(out, "Serving the new plans of", *plansFile)
			}
		case err := <-served:
			return err
		case <-ctx.Done():
			return server.Shutdown(context.WithoutCancel(ctx))
		}
	}
}

const tour = `Serving on %[1]s. Try these in another terminal.

The headers:
  curl -i -H 'X-API-Key: enterprise-key' %[1]s/v1/hello

A 429, since Growth has ten bulk calls a second:
  curl -s -H 'X-API-Key: growth-key' -d '[1,2,3]' -w ' %%{http_code}\n' '%[1]s/v1/bulk?try=[1-12]'

The warning, since Free has used most of its month:
  curl -i -H 'X-API-Key: free-key' %[1]s/v1/hello

The 403, once the month's last calls are spent:
  curl -s -H 'X-API-Key: free-key' -w ' %%{http_code}\n' '%[1]s/v1/hello?try=[1-6]'

A customer's usage, as JSON and in a browser:
  curl -H 'X-API-Key: growth-key' %[1]s/usage
  %[1]s/
`
