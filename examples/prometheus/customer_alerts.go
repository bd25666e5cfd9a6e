package main

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/planlimit/planlimit"
)

// customerAlerts carries events from requests to slow work such as sending mail.
// Alerts about one customer come this way because metrics name no account.
type customerAlerts chan planlimit.Event

// enqueue runs on the request's goroutine, so it never waits.
func (a customerAlerts) enqueue(ctx context.Context, e planlimit.Event) {
	select {
	case a <- e:
	default:
		slog.WarnContext(ctx, "customer alert dropped", "account", e.Caller.Account, "kind", e.Kind)
	}
}

// deliver sends each alert until a is closed.
func (a customerAlerts) deliver(send func(account, message string)) {
	for e := range a {
		switch u := e.Usage; e.Kind {
		case planlimit.EventWarning:
			send(e.Caller.Account, fmt.Sprintf("You have used %d of this %s's %d requests.", u.Used, u.Limit, u.Max))
		case planlimit.EventUsedUp:
			send(e.Caller.Account, fmt.Sprintf("You have used all of this %s's %d requests.", u.Limit, u.Max))
		case planlimit.EventOverage:
			send(e.Caller.Account, fmt.Sprintf("Requests are billed as overage until %s.", u.Reset.Format("2 January")))
		}
	}
}
