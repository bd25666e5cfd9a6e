package planlimit

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/felixge/httpsnoop"
)

// serveRefunding calls next, and gives the quota back if the status asks for it.
func (rec *receipt) serveRefunding(w http.ResponseWriter, r *http.Request, next http.Handler) {
	ctx := r.Context()
	status := http.StatusInternalServerError // unless next returns
	defer func() {
		// Hanging up makes many handlers fail, so it must not earn a refund.
		if rec.limiter.refund(status) && !errors.Is(ctx.Err(), context.Canceled) {
			rec.giveBack(ctx, isQuota)
		}
	}()
	status = statusOf(w, r, next)
}

// statusOf calls next and returns the status that the client gets. The writer
// that next sees has the same optional interfaces as w.
func statusOf(w http.ResponseWriter, r *http.Request, next http.Handler) int {
	status := 0
	sent := func(code int) {
		if informational := code < http.StatusOK && code != http.StatusSwitchingProtocols; status == 0 && !informational {
			status = code
		}
	}
	next.ServeHTTP(httpsnoop.Wrap(w, httpsnoop.Hooks{
		WriteHeader: func(writeHeader httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(code int) { sent(code); writeHeader(code) }
		},
		Write: func(write httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(b []byte) (int, error) { sent(http.StatusOK); return write(b) }
		},
		ReadFrom: func(readFrom httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(src io.Reader) (int64, error) {
				n, err := readFrom(src)
				if n > 0 {
					sent(http.StatusOK)
				}
				return n, err
			}
		},
		Flush: func(flush httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() { sent(http.StatusOK); flush() }
		},
		Hijack: func(hijack httpsnoop.HijackFunc) httpsnoop.HijackFunc {
			return func() (net.Conn, *bufio.ReadWriter, error) {
				conn, buffered, err := hijack()
				if err == nil {
					sent(http.StatusSwitchingProtocols) // no later status reaches the client
				}
				return conn, buffered, err
			}
		},
	}), r)
	sent(http.StatusOK)
	return status
}
