package header

import (
	"maps"
	"net/http"
)

// A Keeper is the ResponseWriter for an httputil.ReverseProxy, which clears the header
// after each 1xx response. It puts back what was there before the proxy began.
type Keeper struct {
	http.ResponseWriter
	kept    http.Header
	cleared bool
}

// NewKeeper returns a Keeper of what is in w's header now.
func NewKeeper(w http.ResponseWriter) *Keeper {
	return &Keeper{ResponseWriter: w, kept: maps.Clone(w.Header())}
}

// Header implements [http.ResponseWriter].
func (k *Keeper) Header() http.Header {
	h := k.ResponseWriter.Header()
	if k.cleared {
		maps.Copy(h, k.kept)
		k.cleared = false
	}
	return h
}

// WriteHeader implements [http.ResponseWriter]. A 1xx goes out with no limit headers.
func (k *Keeper) WriteHeader(status int) {
	if h := k.Header(); status < http.StatusOK {
		RemoveLimits(h)
		k.cleared = true
	}
	k.ResponseWriter.WriteHeader(status)
}

// Write implements [http.ResponseWriter].
func (k *Keeper) Write(b []byte) (int, error) {
	k.Header()
	return k.ResponseWriter.Write(b)
}

// Unwrap is for [http.ResponseController].
func (k *Keeper) Unwrap() http.ResponseWriter { return k.ResponseWriter }
