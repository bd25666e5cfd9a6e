package redisstore_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/redisstore"
)

func ExampleNew() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	client := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer client.Close()
	store, err := redisstore.New(client)
	if err != nil {
		log.Print(err)
		return
	}
	defer func() {
		if err := store.Close(); err != nil {
			log.Print(err) // lists the counts that it could not store
		}
	}()

	identify := planlimit.APIKey(func(_ context.Context, key string) (planlimit.Caller, error) {
		if key != "sk_demo" { // look it up in your database
			return planlimit.Caller{}, planlimit.ErrInvalidKey
		}
		return planlimit.Caller{Account: "acme", Key: "key-1", Plan: "growth"}, nil // the key's id, not its secret
	})
	limiter, err := planlimit.New(store, planlimit.DefaultPlans(), identify)
	if err != nil {
		log.Print(err)
		return
	}
	api := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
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
