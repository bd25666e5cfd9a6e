package planlimit_test

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-chi/chi/v5/middleware"
	"github.com/stretchr/testify/assert"

	"github.com/planlimit/planlimit"
)

// A fullWriter has the optional methods of net/http's own writer.
type fullWriter struct{ *httptest.ResponseRecorder }

func (fullWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) { return nil, nil, nil }
func (fullWriter) FlushError() error                            { return nil }
func (w fullWriter) ReadFrom(r io.Reader) (int64, error)        { return w.Body.ReadFrom(r) }

func TestRefundFollowsTheStatusThatTheClientGets(t *testing.T) {
	// Each handler goes on to write a 500, which counts only if nothing came first.
	tests := []struct {
		name   string
		first  func(http.ResponseWriter)
		status int
	}{
		{"nothing", func(http.ResponseWriter) {}, 500},
		{"early hints", func(w http.ResponseWriter) { w.WriteHeader(http.StatusEarlyHints) }, 500},
		{"an empty ReadFrom", func(w http.ResponseWriter) { _, _ = w.(io.ReaderFrom).ReadFrom(strings.NewReader("")) }, 500},
		{"WriteHeader", func(w http.ResponseWriter) { w.WriteHeader(http.StatusNotFound) }, 404},
		{"Write", func(w http.ResponseWriter) { _, _ = w.Write([]byte("x")) }, 200},
		{"WriteString", func(w http.ResponseWriter) { _, _ = w.(io.StringWriter).WriteString("x") }, 200},
		{"ReadFrom", func(w http.ResponseWriter) { _, _ = w.(io.ReaderFrom).ReadFrom(strings.NewReader("x")) }, 200},
		{"Flush", func(w http.ResponseWriter) { w.(http.Flusher).Flush() }, 200},
		{"FlushError", func(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }, 200},
		{"Hijack", func(w http.ResponseWriter) { _, _, _ = http.NewResponseController(w).Hijack() }, 101},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			var asked []int
			g := newRig(t, onePlan(planlimit.PerMonth(10)), planlimit.WithRefunds(func(status int) bool {
				asked = append(asked, status)
				return false
			}))
			g.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				tt.first(w)
				w.WriteHeader(http.StatusInternalServerError)
			})).ServeHTTP(fullWriter{httptest.NewRecorder()}, requestWith())
			assert.Equal(t, []int{tt.status}, asked)
		})
	}
}

func TestRefunds(t *testing.T) {
	tests := []struct {
		name    string
		handler func(g *rig, r *http.Request, hangUp func()) (status int)
		want    []int64 // by month, with 9 of 10 used before and a cost of 3
	}{
		{"success", func(*rig, *http.Request, func()) int { return 200 }, []int64{12}},
		{"failure", func(*rig, *http.Request, func()) int { return 502 }, []int64{9}},
		{"panic", func(*rig, *http.Request, func()) int { panic(http.ErrAbortHandler) }, []int64{9}},
		{"failure after settling", func(g *rig, r *http.Request, _ func()) int {
			settling(g.t, 50)(nil, r)
			return 500
		}, []int64{9}},
		{"failure after hanging up", func(_ *rig, _ *http.Request, hangUp func()) int {
			hangUp()
			return 500
		}, []int64{12}},
		{"failure in the next month", func(g *rig, _ *http.Request, _ func()) int {
			g.clock.set(monthEnd)
			g.spend(4)
			return 500
		}, []int64{9, 4}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			g := newRig(t, onePlan(planlimit.PerHour(10), planlimit.PerMonth(10).WithOverage()), planlimit.WithRefunds(serverErrors))
			g.clock.set(monthEnd.Add(-time.Second))
			g.spend(9)
			ctx, hangUp := context.WithCancel(t.Context())
			defer hangUp()
			g.handler = g.Handler(g.Route(planlimit.Cost(3))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.WriteHeader(tt.handler(g, r, hangUp))
			})))
			if send := func() { g.send(requestWith().WithContext(ctx)) }; tt.name == "panic" {
				assert.PanicsWithValue(t, http.ErrAbortHandler, send)
			} else {
				send()
			}
			assert.Equal(t, tt.want, g.usedByPeriod("month"))
			assert.Equal(t, max(0, tt.want[0]-10), g.statements(planlimit.StatementQuery{})[0].Overage)
			assert.EqualValues(t, 1+len(tt.want), g.usage("hour").Used, "rolling limits keep the call")
		})
	}
}

func TestRefusalAtTheRouteIsRefundedOnce(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(10)), planlimit.WithRefunds(func(status int) bool { return status >= 400 }))
	g.spend(8)
	g.handler = g.Handler(g.Route(planlimit.Cost(3))(answerOK))
	assertRefusal(t, g.get(), 403, planlimit.CodeQuotaExceeded)
	g.assertUsed("month", 8, 0)
}

func TestFailedRefundIsLogged(t *testing.T) {
	store := newHookedStore()
	store.onAdjust = failWith(errOutage)
	g := newRigOn(t, store, onePlan(planlimit.PerMonth(10)), planlimit.WithRefunds(serverErrors))
	g.handler = g.Handler(answer(http.StatusBadGateway))
	assert.Equal(t, http.StatusBadGateway, g.get().Code)
	assert.Regexp(t, `a refund failed.*acme.*on fire`, g.logs.String())
}

func TestRefundFollowsATimeoutFurtherOut(t *testing.T) {
	timeouts := map[string]func(http.Handler) http.Handler{
		"chi":      middleware.Timeout(time.Second),
		"net/http": func(next http.Handler) http.Handler { return http.TimeoutHandler(next, time.Second, "") },
		"net/http, wrapped": func(next http.Handler) http.Handler {
			return http.TimeoutHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				next.ServeHTTP(struct{ http.ResponseWriter }{w}, r)
			}), time.Second, "")
		},
	}
	handlers := map[string]http.HandlerFunc{
		"is in time":               func(http.ResponseWriter, *http.Request) { time.Sleep(999 * time.Millisecond) },
		"returns at the deadline":  func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"answers late":             func(w http.ResponseWriter, _ *http.Request) { time.Sleep(time.Minute); _, _ = io.WriteString(w, "x") },
		"answers, and then delays": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "x"); time.Sleep(time.Minute) },
	}
	for timeoutName, timeout := range timeouts {
		for name, handler := range handlers {
			t.Run(timeoutName+", a handler that "+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					g := newRig(t, onePlan(planlimit.PerMonth(10)), planlimit.WithRefunds(serverErrors))
					g.handler = timeout(g.Handler(handler))
					status := g.get().Code
					time.Sleep(time.Hour)
					assert.Equal(t, status == http.StatusOK, g.usage("month").Used == 1, "the client got a %d", status)
				})
			})
		}
	}
}
