package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/planlimit/planlimit"
)

// keys stands in for your table of API keys. A real one holds digests of them. The
// project comes from the key, so a client cannot choose one with a higher budget.
var keys = map[string]planlimit.Caller{
	"sk-acme": {Account: "acme", Key: "key-1", Plan: "team", Labels: map[string]string{"project": "web"}},
	"sk-acme-lab": {
		Account: "acme", Key: "key-2", Plan: "team", Labels: map[string]string{"project": "lab"},
		Overrides: []planlimit.Override{{Limit: "project-usd_micros-month", Max: 25 * cent}},
	},
	"sk-umbrella": {Account: "umbrella", Key: "key-3", Plan: "team", Labels: map[string]string{"project": "web"}},
	"sk-globex":   {Account: "globex", Key: "key-4", Plan: "starter", Labels: map[string]string{"project": "web"}},
	"sk-initech":  {Account: "initech", Key: "key-5", Plan: "prepaid", Labels: map[string]string{"project": "web"}},
}

// customers keeps the credit that was bought or given. What has been spent of it is
// the store's business.
type customers struct{ db *sql.DB }

// newCustomers starts Initech with 0.50 USD that it paid for, and 0.30 USD that expires in a week.
func newCustomers(ctx context.Context, db *sql.DB) (*customers, error) {
	_, err := db.ExecContext(ctx, `
		CREATE TABLE IF NOT EXISTS credit (account TEXT, id TEXT, amount INTEGER, until INTEGER, PRIMARY KEY (account, id));
		INSERT OR IGNORE INTO credit VALUES ('initech', 'paid', ?, NULL), ('initech', 'promotion', ?, unixepoch('now', '+7 days'))`,
		50*cent, 30*cent)
	return &customers{db}, err
}

func (c *customers) lookup(ctx context.Context, key string) (planlimit.Caller, error) {
	caller, ok := keys[key]
	if !ok {
		return caller, planlimit.ErrInvalidKey
	}
	rows, err := c.db.QueryContext(ctx, `SELECT id, amount, until FROM credit WHERE account = ?`, caller.Account)
	if err != nil {
		return caller, err
	}
	defer rows.Close()
	for rows.Next() {
		grant := planlimit.Grant{Limit: "usd_micros-month"}
		var until sql.NullInt64
		if err := rows.Scan(&grant.ID, &grant.Amount, &until); err != nil {
			return caller, err
		}
		if until.Valid {
			grant.Until = time.Unix(until.Int64, 0)
		}
		caller.Grants = append(caller.Grants, grant)
	}
	return caller, rows.Err()
}

// topUp adds a dollar. It stands in for the webhook of your payment provider, which
// must check who calls it.
func (c *customers) topUp(w http.ResponseWriter, r *http.Request) {
	var bought int64
	err := c.db.QueryRowContext(r.Context(), `UPDATE credit SET amount = amount + ? WHERE account = ? AND id = 'paid' RETURNING amount`,
		dollar, r.PathValue("account")).Scan(&bought)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		http.Error(w, "That is not a prepaid account.", http.StatusNotFound)
	case err != nil:
		slog.ErrorContext(r.Context(), "a top-up failed", "error", err)
		http.Error(w, "The top-up failed.", http.StatusInternalServerError)
	default:
		fmt.Fprintf(w, "Added 1.00 USD, which makes %.2f USD bought in all.\n", float64(bought)/dollar)
	}
}
