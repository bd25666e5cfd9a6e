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
	"syscall"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/sqlstore"
)

func ExampleNewPostgres() {
	identify := planlimit.APIKey(func(_ context.Context, key string) (planlimit.Caller, error) {
		if key != "sk_demo" { // look it up in your database
			return planlimit.Caller{}, planlimit.ErrInvalidKey
		}
		return planlimit.Caller{Account: "acme", Key: "key-1", Plan: "growth"}, nil // the key's id, not its secret
	})
	api := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	if err := serve(identify, api); err != nil {
		log.Fatal(err)
	}
}

func serve(identify planlimit.Identify, api http.Handler) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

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

	lim, err := planlimit.New(store, planlimit.DefaultPlans(), identify)
	if err != nil {
		return err
	}
	server := &http.Server{Addr: ":8080", Handler: lim.Handler(api), ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.Background()) // the last request ends before the store closes
	}
}
