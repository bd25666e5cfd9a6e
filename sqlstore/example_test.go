package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/sqlstore"
)

func ExampleNewSQLite() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example") // in production, a folder that outlasts a deploy
	if err != nil {
		log.Print(err)
		return
	}
	defer os.RemoveAll(dir)

	db, err := sql.Open("sqlite", filepath.Join(dir, "usage.db"))
	if err != nil {
		log.Print(err)
		return
	}
	defer db.Close()
	store, err := sqlstore.NewSQLite(ctx, db)
	if err != nil {
		log.Print(err)
		return
	}
	defer func() {
		if err := store.Close(); err != nil {
			log.Print(err) // names the accounts with unconfirmed writes
		}
	}()

	limiter, err := planlimit.New(store, planlimit.DefaultPlans(), planlimit.APIKey(lookUp),
		planlimit.WithStoreTimeout(2*time.Second)) // for a slow disk
	if err != nil {
		log.Print(err)
		return
	}
	// A server would use limiter.Handler.
	if _, err := limiter.Decide(ctx, planlimit.Caller{Account: "acme", Plan: "growth"}, planlimit.Cost(3)); err != nil {
		log.Print(err)
		return
	}

	var used int
	err = db.QueryRowContext(ctx, `SELECT used FROM planlimit_usage WHERE account = 'acme' AND limit_name = 'month'`).Scan(&used)
	fmt.Println(used, err)
	// Output: 3 <nil>
}

func ExampleNewPostgres() {
	if err := serve(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context) (err error) {
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxOpenConns(16)
	store, err := sqlstore.NewPostgres(ctx, db)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()

	lim, err := planlimit.New(store, planlimit.DefaultPlans(), planlimit.APIKey(lookUp))
	if err != nil {
		return err
	}
	return serveUntilStopped(ctx, lim.Handler(api))
}

// serveUntilStopped returns once the last request has been answered, so that the
// store is closed after it.
func serveUntilStopped(ctx context.Context, h http.Handler) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	server := &http.Server{Addr: ":8080", Handler: h, ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.Background())
	}
}

var api = http.NewServeMux()

// lookUp stands for a query of your own table of API keys.
func lookUp(_ context.Context, key string) (planlimit.Caller, error) {
	if key != "demo-key" {
		return planlimit.Caller{}, planlimit.ErrInvalidKey
	}
	return planlimit.Caller{Account: "acme", Key: "key_1", Plan: "growth"}, nil // the id, which outlasts the secret
}
