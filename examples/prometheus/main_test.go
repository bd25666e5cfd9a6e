package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

// exercise sends 25 requests in one instant of 1 January 2000, and returns what
// Prometheus would then scrape.
func exercise(t *testing.T, alerts customerAlerts) (scraped string) {
	t.Helper()
	metrics, scrape, err := newMetrics()
	require.NoError(t, err)
	synctest.Test(t, func(*testing.T) {
		api := newAPI(planlimit.NewMemoryStore(), metrics, alerts)
		for range 25 {
			r := httptest.NewRequest(http.MethodGet, "/", nil)
			r.Header.Set("X-API-Key", "demo-key")
			api.ServeHTTP(httptest.NewRecorder(), r)
		}
	})
	// The requests cannot show every refusal that a rule names, or a wait for
	// the store, which takes no fake time.
	metrics.Decision(t.Context(), planlimit.Decision{Code: planlimit.CodeConcurrencyLimit})
	metrics.Decision(t.Context(), planlimit.Decision{Code: planlimit.CodeDailyLimit, StoreTime: 1})

	w := httptest.NewRecorder()
	scrape.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	require.Equal(t, http.StatusOK, w.Code)
	return w.Body.String()
}

func TestPromtool(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil {
		const fix = "promtool is not on PATH: it comes with Prometheus (apt install prometheus, brew install prometheus)"
		if os.Getenv("PLANLIMIT_NO_SKIP") != "" {
			t.Fatal(fix)
		}
		t.Skip(fix)
	}
	scraped := exercise(t, make(customerAlerts, 10))
	for _, command := range []string{
		"check config prometheus.yml",
		"check rules alerts.yml",
		"test rules alerts_test.yml",
		"check metrics",
	} {
		t.Run(command, func(t *testing.T) {
			promtool := exec.CommandContext(t.Context(), "promtool", strings.Fields(command)...)
			promtool.Stdin = strings.NewReader(scraped)
			output, err := promtool.CombinedOutput()
			assert.NoError(t, err, "%s", output)
		})
	}
}

func TestRulesUseWhatIsServed(t *testing.T) {
	scraped := exercise(t, make(customerAlerts, 10))
	rules, err := os.ReadFile("alerts.yml")
	require.NoError(t, err)

	selectors := regexp.MustCompile(`(planlimit_\w+)(\{.*?\})?`).FindAllStringSubmatch(string(rules), -1)
	require.NotEmpty(t, selectors)
	for _, selector := range selectors {
		name, matchers := selector[1], selector[2]
		assert.Contains(t, scraped, "\n"+name+"{")
		for _, matcher := range regexp.MustCompile(`(\w+)[=!]~?"(.*?)"`).FindAllStringSubmatch(matchers, -1) {
			for value := range strings.SplitSeq(matcher[2], "|") {
				assert.Regexp(t, `\n`+name+`\{(.*,)?`+matcher[1]+`="`+value+`"`, scraped)
			}
		}
	}
}

func TestMetricsNameNoCustomer(t *testing.T) {
	scraped := exercise(t, make(customerAlerts, 10))
	assert.Regexp(t, `planlimit_overage_total\{limiter="default",.*plan="starter"\} 10\n`, scraped)
	assert.NotRegexp(t, `acme|demo-key`, scraped)
}

func TestCustomerAlerts(t *testing.T) {
	want := []string{
		"acme: You have used 8 of this month's 10 requests.",
		"acme: You have used all of this month's 10 requests.",
		"acme: Requests are billed as overage until 1 February.",
	}
	for name, capacity := range map[string]int{"each is sent once": 10, "a full queue holds up no request": 1} {
		t.Run(name, func(t *testing.T) {
			alerts := make(customerAlerts, capacity)
			exercise(t, alerts)
			close(alerts)
			var sent []string
			alerts.deliver(func(account, message string) { sent = append(sent, account+": "+message) })
			assert.Equal(t, want[:min(capacity, len(want))], sent)
		})
	}
}
