package usagepage

import (
	"bytes"
	"crypto/sha256"
	_ "embed" // for the page and its CSS
	"encoding/base64"
	"encoding/json"
	"html/template"
	"net/http"
	"strings"
)

var (
	//go:embed page.html
	pageSource string

	//go:embed page.css
	styleSource string
)

const htmlType = "text/html; charset=utf-8"

// A Page renders reports. It is safe for concurrent use.
type Page struct {
	template *template.Template
	style    template.CSS
	policy   string
}

// New parses the page. That is not done at start-up, so that programs which
// serve no page neither wait for it nor link the template engine.
func New() *Page {
	// Browsers hash the CSS with bare line feeds, however it was checked out.
	style := strings.ReplaceAll(styleSource, "\r", "")
	sum := sha256.Sum256([]byte(style))
	return &Page{
		template: template.Must(template.New("page").Parse(pageSource)),
		style:    template.CSS(style),
		policy: "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) +
			"'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
	}
}

// Protect sets the headers that keep a response private and inert.
func (p *Page) Protect(h http.Header) {
	h.Add("Vary", "Accept")
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer") // the page's address may hold a token
	h.Set("Content-Security-Policy", p.policy)
}

// A Document is a rendered report.
type Document struct {
	ContentType string
	Body        []byte
}

// Render returns the report as HTML if the request prefers that, or else as JSON.
func (p *Page) Render(r *http.Request, report *Report) (Document, error) {
	if !prefersHTML(r) {
		body, err := json.Marshal(report)
		return Document{"application/json", body}, err
	}
	var body bytes.Buffer
	err := p.template.Execute(&body, newView(report, p.style))
	return Document{htmlType, body.Bytes()}, err
}
