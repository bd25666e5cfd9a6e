package sqlstore_test

import (
	"context"
	"database/sql"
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
		planlimit.WithStoreTimeout(2*time.Second)) // room for a slow disk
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
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Print(err)
		return
	}
	defer db.Close()
	db.SetMaxOpenConns(16) // two are usual; more are opened while the server is slow
	store, err := sqlstore.NewPostgres(ctx, db)
	if err != nil {
		log.Print(err)
		return
	}
	defer func() {
		if err := store.Close(); err != nil {
			log.Print(err) // names the accounts with unconfirmed writes
		}
	}()

	limiter, err := planlimit.New(store, planlimit.DefaultPlans(), planlimit.APIKey(lookUp))
	if err != nil {
		log.Print(err)
		return
	}
	server := &http.Server{Addr: ":8080", Handler: limiter.Handler(api), ReadHeaderTimeout: 10 * time.Second}
	go func() {
		log.Print(server.ListenAndServe())
		stop()
	}()
	<-ctx.Done()
	if err := server.Shutdown(context.Background()); err != nil { // before the store closes
		log.Print(err)
	}
}

var api = http.NewServeMux()

// lookUp stands for a query of your own table of API keys.
func lookUp(_ context.Context, key string) (planlimit.Caller, error) {
	if key != "demo-key" {
		return planlimit.Caller{}, planlimit.ErrInvalidKey
	}
	return planlimit.Caller{Account: "acme", Key: key, Plan: "growth"}, nil
}
