package usagepage

import (
	"html/template"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/planlimit/planlimit/internal/header"
)

// Readable returns the writer for a refusal with the given message. For a browser it puts a
// page in place of a JSON body. It keeps any other, such as a redirect to a sign-in page.
func (p *Page) Readable(w http.ResponseWriter, r *http.Request, message string) http.ResponseWriter {
	if !prefersHTML(r) {
		return w
	}
	return &refusalWriter{ResponseWriter: w, page: p, message: message}
}

type refusalWriter struct {
	http.ResponseWriter
	page     *Page
	message  string
	replaced bool
}

var refusalTitles = map[int]string{
	http.StatusUnauthorized:       "Sign in to see your usage",
	http.StatusTooManyRequests:    "Please wait a moment",
	http.StatusServiceUnavailable: "Your usage is unavailable for now",
}

func (w *refusalWriter) WriteHeader(status int) {
	h := w.Header()
	if kind, _, _ := mime.ParseMediaType(h.Get("Content-Type")); !strings.HasSuffix(kind, "json") {
		w.ResponseWriter.WriteHeader(status)
		return
	}
	refusal := struct {
		Style                           template.CSS
		Title, Message, Wait, RequestID string
	}{w.page.style, refusalTitles[status], w.message, "", h.Get(header.RequestID)}
	if seconds, err := strconv.Atoi(h.Get(header.RetryAfter)); err == nil {
		refusal.Wait = roughly(time.Duration(seconds) * time.Second)
	}
	h.Set("Content-Type", htmlType)
	h.Del("Content-Length")
	w.ResponseWriter.WriteHeader(status)
	w.replaced = true
	_ = w.page.template.ExecuteTemplate(w.ResponseWriter, "refusal", refusal) // it fails only if the client has gone
}

func (w *refusalWriter) Write(b []byte) (int, error) {
	if w.replaced {
		return len(b), nil
	}
	return w.ResponseWriter.Write(b)
}

// Unwrap serves [http.ResponseController].
func (w *refusalWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
