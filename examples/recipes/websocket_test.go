package recipes_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/coder/websocket"

	"github.com/planlimit/planlimit"
)

// The upgrade is one request, which has a slot for as long as the handler runs. Each
// message is then a decision of its own, so a process that dies loses no count.
func Example_meteringAWebSocket() {
	plans := planlimit.Plans{"free": {Limits: []planlimit.Limit{
		planlimit.Concurrent(1).On("sockets"), // in a group, or each message would need a slot too
		planlimit.PerMonth(2).Of("messages"),
	}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, planlimit.ByAddress("free", planlimit.PeerAddress))
	if err != nil {
		panic(err)
	}

	echo := lim.Route(planlimit.Group("sockets"))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		upgrade, _ := planlimit.FromContext(r.Context())
		conn, err := websocket.Accept(w, r, nil)
		if err != nil {
			return // Accept has answered.
		}
		defer func() { _ = conn.CloseNow() }()
		for ctx := r.Context(); ; {
			kind, message, err := conn.Read(ctx)
			if err != nil {
				return
			}
			d, _ := lim.Decide(ctx, upgrade.Caller, planlimit.Cost(0), planlimit.Use("messages", 1))
			if !d.Allowed { // by a limit, or because the store failed
				_ = conn.Close(websocket.StatusTryAgainLater, string(d.Code))
				return
			}
			_ = conn.Write(ctx, kind, message) // If it fails, so does the next Read.
		}
	}))

	server := httptest.NewServer(echo)
	defer server.Close()
	ctx := context.Background()
	conn, _, err := websocket.Dial(ctx, server.URL, nil) //nolint:bodyclose // Dial closes it.
	if err != nil {
		panic(err)
	}
	defer func() { _ = conn.CloseNow() }()
	if _, resp, err := websocket.Dial(ctx, server.URL, nil); err != nil { //nolint:bodyclose // Dial closes it.
		fmt.Println("a second socket:", resp.Status)
	}
	for _, message := range []string{"one", "two", "three"} {
		_ = conn.Write(ctx, websocket.MessageText, []byte(message))
		if _, reply, err := conn.Read(ctx); err == nil {
			fmt.Println(string(reply))
		} else {
			fmt.Println(websocket.CloseStatus(err))
		}
	}
	// Output:
	// a second socket: 429 Too Many Requests
	// one
	// two
	// StatusTryAgainLater
}
