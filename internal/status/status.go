// Package status finds out what status a client gets.
package status

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"reflect"
)

// A Watcher stands between a handler and its response.
type Watcher struct {
	http.ResponseWriter
	status int
}

// Writer returns what to give the handler: w, with Flush and Hijack if the
// response has them. Unlike a general wrapper it allocates nothing.
func (w *Watcher) Writer() http.ResponseWriter {
	_, flushes := w.ResponseWriter.(http.Flusher)
	_, hijacks := w.ResponseWriter.(http.Hijacker)
	switch {
	case flushes && hijacks:
		return flushHijacker{flusher{w}}
	case flushes:
		return flusher{w}
	case hijacks:
		return hijacker{w}
	}
	return w
}

// Status returns the status that the client gets, once the handler has returned.
// Past ctx's deadline that is up to a timeout further out: [http.TimeoutHandler] has
// sent a 503 whatever the handler wrote, and others send a 504 if it wrote nothing.
func (w *Watcher) Status(ctx context.Context) int {
	switch late := errors.Is(ctx.Err(), context.DeadlineExceeded); {
	case late && w.timedOut():
		return http.StatusServiceUnavailable
	case w.status != 0:
		return w.status
	case late:
		return http.StatusGatewayTimeout
	}
	return http.StatusOK
}

// UnderTimeout reports whether w writes through [http.TimeoutHandler], unless a wrapper hides that.
func UnderTimeout(w http.ResponseWriter) bool {
	for reflect.TypeOf(w).String() != "*http.timeoutWriter" {
		wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			return false
		}
		w = wrapper.Unwrap()
	}
	return true
}

// timedOut reports whether http.TimeoutHandler has answered, once its deadline has passed.
// Its writer says so by failing, but only a moment later, so its type is the surer sign.
func (w *Watcher) timedOut() bool {
	if UnderTimeout(w.ResponseWriter) {
		return true
	}
	if w.status < http.StatusOK {
		return false // even an empty write would send a 200
	}
	_, err := w.ResponseWriter.Write(nil)
	return errors.Is(err, http.ErrHandlerTimeout)
}

func (w *Watcher) sends(status int) {
	if informational := status < http.StatusOK && status != http.StatusSwitchingProtocols; w.status == 0 && !informational {
		w.status = status
	}
}

// Unwrap is for [http.ResponseController].
func (w *Watcher) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// WriteHeader implements [http.ResponseWriter].
func (w *Watcher) WriteHeader(status int) {
	w.sends(status)
	w.ResponseWriter.WriteHeader(status)
}

// Write implements [http.ResponseWriter].
func (w *Watcher) Write(b []byte) (int, error) {
	w.sends(http.StatusOK)
	return w.ResponseWriter.Write(b)
}

// WriteString implements [io.StringWriter].
func (w *Watcher) WriteString(s string) (int, error) {
	w.sends(http.StatusOK)
	return io.WriteString(w.ResponseWriter, s)
}

// ReadFrom implements [io.ReaderFrom].
func (w *Watcher) ReadFrom(src io.Reader) (int64, error) {
	n, err := io.Copy(w.ResponseWriter, src)
	if n > 0 {
		w.sends(http.StatusOK)
	}
	return n, err
}

// FlushError is for [http.ResponseController].
func (w *Watcher) FlushError() error {
	err := http.NewResponseController(w.ResponseWriter).Flush()
	if !errors.Is(err, http.ErrNotSupported) {
		w.sends(http.StatusOK)
	}
	return err
}

// Push implements [http.Pusher].
func (w *Watcher) Push(target string, opts *http.PushOptions) error {
	if pusher, ok := w.ResponseWriter.(http.Pusher); ok {
		return pusher.Push(target, opts)
	}
	return http.ErrNotSupported
}

func (w *Watcher) hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.sends(http.StatusSwitchingProtocols) // no later status reaches the client
	}
	return conn, buffered, err
}

type (
	flusher       struct{ *Watcher }
	hijacker      struct{ *Watcher }
	flushHijacker struct{ flusher }
)

func (w flusher) Flush()                                             { _ = w.FlushError() }
func (w hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error)      { return w.hijack() }
func (w flushHijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) { return w.hijack() }

// CloseNotify is there because Gin's streams take it for granted.
func (w flusher) CloseNotify() <-chan bool {
	if notifier, ok := w.ResponseWriter.(interface{ CloseNotify() <-chan bool }); ok {
		return notifier.CloseNotify()
	}
	return nil
}
