package main

import (
	"context"
	_ "embed" // for the home page
	"html/template"
	"io"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/planlimit/planlimit"
)

// limiterName keeps the demo's counts apart from any others in the same store.
const limiterName = "demo"

// customers stands in for the application's database. A caller's Key is the key's id,
// and never the secret that finds it.
var customers = map[string]planlimit.Caller{
	"free-key":       {Account: "hobby-shop", Key: "key-1", Plan: "free"},
	"growth-key":     {Account: "acme", Key: "key-2", Plan: "growth"},
	"enterprise-key": {Account: "globex", Key: "key-3", Plan: "enterprise", Overrides: []planlimit.Override{{Limit: "second", Max: 5_000}}},
}

func lookup(_ context.Context, key string) (planlimit.Caller, error) {
	caller, ok := customers[key]
	if !ok {
		return caller, planlimit.ErrInvalidKey
	}
	return onDay(time.Now(), caller), nil
}

// onDay lets Free spend its month in a day if that is the 1st, when the demo has no earlier
// days to spread its usage over.
func onDay(now time.Time, caller planlimit.Caller) planlimit.Caller {
	if caller.Plan == "free" && now.UTC().Day() == 1 {
		caller.Overrides = []planlimit.Override{{Limit: "day", Max: 1_000, Until: now.Truncate(24 * time.Hour).Add(24 * time.Hour)}}
	}
	return caller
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
	key := r.FormValue("key")
	if _, ok := customers[key]; !ok {
		home(w, http.StatusForbidden)
		return
	}
	http.SetCookie(w, &http.Cookie{Name: "demo-key", Value: key, Path: "/usage", HttpOnly: true, SameSite: http.SameSiteLaxMode})
	http.Redirect(w, r, "/usage", http.StatusSeeOther)
}

//go:embed home.html
var homeSource string

var homePage = template.Must(template.New("home").Parse(homeSource))

func home(w http.ResponseWriter, status int) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_ = homePage.Execute(w, struct { // it fails only if the client has gone
		Customers map[string]planlimit.Caller
		BadKey    bool
	}{customers, status != http.StatusOK})
}

// api gives each route one middleware, Handler or a Route, so a request makes one trip to the store.
func api(lim *planlimit.Limiter) http.Handler {
	r := chi.NewRouter()
	r.With(lim.Handler).Get("/v1/hello", answer(`{"hello":"world"}`))
	r.With(lim.Route(planlimit.Group("bulk"), planlimit.Batch(planlimit.JSONArray("")))).Post("/v1/bulk", answer(`{"accepted":true}`))
	r.Handle("/usage", lim.UsageHandler())
	r.Get("/sign-in", signIn)
	r.Get("/", func(w http.ResponseWriter, _ *http.Request) { home(w, http.StatusOK) })
	return r
}

func answer(json string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, json)
	}
}
