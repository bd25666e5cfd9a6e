package main

import (
	"context"
	"io"
	"net/http"

	"github.com/go-chi/chi/v5"

	"github.com/planlimit/planlimit"
)

// limiterName keeps the demo's counts apart from any others in the same store.
const limiterName = "demo"

// customers stands in for the application's database.
var customers = map[string]planlimit.Caller{
	"free-key":       {Account: "hobby-shop", Key: "free-key", Plan: "free"},
	"growth-key":     {Account: "acme", Key: "growth-key", Plan: "growth"},
	"enterprise-key": {Account: "globex", Key: "enterprise-key", Plan: "enterprise", Overrides: []planlimit.Override{{Limit: "second", Max: 5_000}}},
}

func lookup(_ context.Context, key string) (planlimit.Caller, error) {
	caller, ok := customers[key]
	if !ok {
		return caller, planlimit.ErrInvalidKey
	}
	return caller, nil
}

var byHeader = planlimit.APIKey(lookup)

// identify also takes a cookie, which browsers send to the usage page alone.
func identify(r *http.Request) (planlimit.Caller, error) {
	if cookie, err := r.Cookie("demo-key"); err == nil {
		return lookup(r.Context(), cookie.Value)
	}
	return byHeader(r)
}

// signIn stands in for the application's own sessions. Real keys never go in URLs.
func signIn(w http.ResponseWriter, r *http.Request) {
	http.SetCookie(w, &http.Cookie{Name: "demo-key", Value: r.FormValue("key"), Path: "/usage", HttpOnly: true, SameSite: http.SameSiteLaxMode})
	http.Redirect(w, r, "/usage", http.StatusSeeOther)
}

func api(lim *planlimit.Limiter) http.Handler {
	r := chi.NewRouter()
	r.Get("/sign-in", signIn)
	r.Handle("/usage", lim.UsageHandler())
	r.Route("/v1", func(r chi.Router) {
		r.Use(lim.Handler)
		r.Get("/hello", answer(`{"hello":"world"}`))
		r.With(lim.Route(planlimit.Group("bulk"), planlimit.Batch(planlimit.JSONArray("")))).Post("/bulk", answer(`{"accepted":true}`))
	})
	return r
}

func answer(json string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, json)
	}
}
