package header

import (
	"maps"
	"net/http"
	"net/http/httputil"
)

// Keep is planlimit.KeepHeaders.
func Keep(proxy *httputil.ReverseProxy) http.Handler {
	own, modify := *proxy, proxy.ModifyResponse
	own.ModifyResponse = func(resp *http.Response) error {
		if RemoveLimits(resp.Header); modify != nil {
			return modify(resp)
		}
		return nil
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		k := &keeper{ResponseWriter: w, kept: maps.Clone(w.Header())}
		own.ServeHTTP(k, r)
		k.Header() // in case an ErrorHandler has written nothing
	})
}

// A keeper is the ResponseWriter for an httputil.ReverseProxy, which clears the header
// after each 1xx response. It puts back what was there before the proxy began.
type keeper struct {
	http.ResponseWriter
	kept    http.Header
	cleared bool
}

// Header implements [http.ResponseWriter].
func (k *keeper) Header() http.Header {
	h := k.ResponseWriter.Header()
	if k.cleared {
		maps.Copy(h, k.kept)
		k.cleared = false
	}
	return h
}

// WriteHeader implements [http.ResponseWriter]. A 1xx goes out with no limit headers.
func (k *keeper) WriteHeader(status int) {
	if h := k.Header(); status < http.StatusOK {
		RemoveLimits(h)
		k.cleared = true
	}
	k.ResponseWriter.WriteHeader(status)
}

// Write implements [http.ResponseWriter].
func (k *keeper) Write(b []byte) (int, error) {
	k.Header()
	return k.ResponseWriter.Write(b)
}

// Unwrap is for [http.ResponseController].
func (k *keeper) Unwrap() http.ResponseWriter { return k.ResponseWriter }
