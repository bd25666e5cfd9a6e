package redisstore_test

import (
	"context"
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
