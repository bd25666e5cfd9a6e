package main

import (
	"encoding/json"
	"log/slog"
	"net/http"

	"github.com/planlimit/planlimit"
)

func newAPI(store planlimit.Store, customers *customers, model backend, opts ...planlimit.Option) (http.Handler, error) {
	lim, err := planlimit.New(store, plans(), planlimit.APIKey(customers.lookup), append(opts, planlimit.WithName("ai"))...)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("POST /v1/generate", lim.Route(planlimit.PerRequest(reserve))(generate(model)))
	mux.Handle("GET /usage", keyFromURL(lim.UsageHandler()))
	mux.HandleFunc("POST /top-up/{account}", customers.topUp)
	return mux, nil
}

// generate streams a line of JSON for each token, and then one with the bill.
func generate(model backend) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		q, _ := parseQuery(r) // reserve has checked it
		w.Header().Set("Content-Type", "application/x-ndjson")
		lines, response := json.NewEncoder(w), http.NewResponseController(w)

		var streamed int64
		defer func() { // so that a model that panics bills no more than it sent
			used := planlimit.Amounts{"output_tokens": streamed, "usd_micros": q.price(streamed)}
			d, _ := planlimit.FromContext(ctx)
			if err := d.SettleAll(ctx, used); err != nil {
				slog.ErrorContext(ctx, "settling a stream", "account", d.Caller.Account, "used", used, "error", err)
				return
			}
			_ = lines.Encode(map[string]planlimit.Amounts{"billed": used}) // the client may have gone
		}()
		for token := range model(ctx, q.maxTokens) {
			if lines.Encode(map[string]string{"token": token}) != nil || response.Flush() != nil {
				return
			}
			streamed++
		}
	}
}

// keyFromURL stands in for the sessions of your dashboard. Real keys never go in URLs.
func keyFromURL(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if key := r.URL.Query().Get("key"); key != "" {
			r = r.Clone(r.Context())
			r.Header.Set("X-API-Key", key)
		}
		next.ServeHTTP(w, r)
	}
}
