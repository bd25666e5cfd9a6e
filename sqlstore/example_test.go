package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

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
			log.Print(err) // lists the counts that it could not store
		}
	}()

	limiter, err := planlimit.New(store, planlimit.DefaultPlans(), nil,
		planlimit.WithStoreTimeout(2*time.Second)) // for a slow disk
	if err != nil {
		log.Print(err)
		return
	}
	// A server would pass an Identify in place of nil, and use limiter.Handler.
	if _, err := limiter.Decide(ctx, planlimit.Caller{Account: "acme", Plan: "growth"}, planlimit.Cost(3)); err != nil {
		log.Print(err)
		return
	}

	var used int
	err = db.QueryRowContext(ctx, `SELECT used FROM planlimit_usage WHERE account = 'acme' AND limit_name = 'month'`).Scan(&used)
	fmt.Println(used, err)
	// Output: 3 <nil>
}
