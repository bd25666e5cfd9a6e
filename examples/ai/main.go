// Command ai sells a stand-in model by the token, with budgets, concurrency limits and
// prepaid credit, and prints requests to try on it. Its limits are in limits.go.
package main

import (
	"context"
	"database/sql"
	_ "embed" // for the tour
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	_ "modernc.org/sqlite"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/redisstore"
	"github.com/planlimit/planlimit/sqlstore"
)

//go:embed tour.txt
var tour string

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string, out io.Writer) (err error) {
	flags := flag.NewFlagSet("ai", flag.ExitOnError)
	addr := flags.String("addr", "127.0.0.1:8080", "the `address` to listen on")
	file := flags.String("sqlite", "ai.db", "keep the credit and the counts in this SQLite `file`")
	redisAddr := flags.String("redis", "", "keep the counts in the Redis at this `address`")
	_ = flags.Parse(args) // it exits on an error

	db, err := openDB(*file)
	if err != nil {
		return err
	}
	defer db.Close()
	customers, err := newCustomers(ctx, db)
	if err != nil {
		return fmt.Errorf("opening %s: %w", *file, err)
	}
	var store interface {
		planlimit.Store
		io.Closer
	}
	if *redisAddr == "" {
		store, err = sqlstore.NewSQLite(ctx, db)
	} else {
		client := redis.NewClient(&redis.Options{Addr: *redisAddr})
		defer client.Close()
		store, err = redisstore.New(client)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	api, err := newAPI(store, customers, standIn, planlimit.WithStoreTimeout(5*time.Second)) // a laptop may be busy
	if err != nil {
		return err
	}

	listener, err := net.Listen("tcp", *addr)
	if err != nil {
		return err
	}
	fmt.Fprint(out, strings.NewReplacer("$URL", "http://"+listener.Addr().String(), "$FILE", *file).Replace(tour))
	server := &http.Server{Handler: api, ReadHeaderTimeout: 5 * time.Second}
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.WithoutCancel(ctx)) // streams end, and are settled, before the store closes
	}
}

// openDB makes top-ups wait for the store's writes, which go to the same file.
func openDB(file string) (*sql.DB, error) {
	return sql.Open("sqlite", file+"?_pragma=busy_timeout(5000)")
}
