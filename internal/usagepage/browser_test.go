package usagepage_test

import (
	"context"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

// measure puts a page in a frame of 320 px, doubles its text, and lists what does not reflow.
const measure = `<!doctype html><pre></pre>
<script>
function check(frame) {
  const page = frame.contentDocument, root = page.documentElement, faults = [];
  root.style.fontSize = "200%%";
  page.querySelectorAll("details").forEach(d => d.open = true);
  if (root.scrollWidth > root.clientWidth) faults.push("scrolls sideways");
  const texts = page.createTreeWalker(page.body, NodeFilter.SHOW_TEXT), range = page.createRange();
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/[\w.,]+/g)) {
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (word[0].length <= 10 && range.getClientRects().length > 1) faults.push("breaks " + word[0]);
    }
  }
  document.querySelector("pre").append(page.querySelector("h1").textContent + ": " + (faults.join(", ") || "reflows") + "\n");
}
</script>
%s`

func TestLargeTextReflows(t *testing.T) {
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("chromium is not installed")
	}
	plans := planlimit.DefaultPlans()
	growth := plans["growth"]
	growth.Limits = append(growth.Limits,
		planlimit.PerMonth(0).Of("usd_micros").Unit("USD", 6), planlimit.PerDay(2_000_000).WithOverage().Of("input_tokens").Per("project"),
		planlimit.PerMonth(planlimit.Unlimited).Per("endpoint"), planlimit.Concurrent(3))
	plans["growth"] = growth
	caller, refusal := planlimit.Caller{
		Account: "Acme Robotics", Plan: "growth", Labels: map[string]string{"project": "research"},
		Overrides: []planlimit.Override{{Limit: "second", Max: 5_000, Until: time.Now().Add(time.Hour)}},
		Grants:    []planlimit.Grant{{ID: "trial", Limit: "usd_micros-month", Amount: 50_000_000, Until: time.Now().Add(time.Hour)}},
	}, error(nil)
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, func(*http.Request) (planlimit.Caller, error) { return caller, refusal })
	require.NoError(t, err)
	_, err = lim.Decide(t.Context(), caller, planlimit.Cost(111_635), planlimit.Use("usd_micros", 50_000_000), planlimit.Use("input_tokens", 1_900_000))
	require.NoError(t, err)

	var frames strings.Builder
	for _, refusal = range []error{nil, planlimit.ErrMissingKey} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("Accept", "text/html")
		lim.UsageHandler().ServeHTTP(w, r)
		fmt.Fprintf(&frames, `<iframe width="320" onload="check(this)" srcdoc="%s"></iframe>`, html.EscapeString(w.Body.String()))
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, measure, &frames) }))
	defer server.Close()

	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--hide-scrollbars", "--user-data-dir=" + t.TempDir(), "--dump-dom", server.URL,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // without which it does not start as root
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	dom, err := exec.CommandContext(ctx, chromium, args...).Output()
	require.NoError(t, err)
	results := regexp.MustCompile(`(?s)<pre>(.*?)\n?</pre>`).FindStringSubmatch(string(dom))
	require.NotNil(t, results)
	assert.ElementsMatch(t, []string{"API usage: reflows", "Sign in to see your usage: reflows"}, strings.Split(results[1], "\n"))
}
