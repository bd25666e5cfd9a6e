package frameworks_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gin-gonic/gin"
	echov4 "github.com/labstack/echo/v4"
	"github.com/labstack/echo/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/examples/frameworks"
)

var errBroken, errBad = errors.New("broken"), errors.New("bad")

// statusOf is for custom error handlers, which alone know an error's status.
func statusOf(err error) int {
	if errors.Is(err, errBad) {
		return http.StatusBadRequest
	}
	return http.StatusInternalServerError
}

func TestAdapters(t *testing.T) {
	for name, mount := range map[string]func(lim *planlimit.Limiter, ran *int) http.Handler{
		"Gin": func(lim *planlimit.Limiter, ran *int) http.Handler {
			gin.SetMode(gin.TestMode)
			router := gin.New()
			router.Use(frameworks.Gin(lim.Handler))
			ok := func(c *gin.Context) { *ran++; c.String(http.StatusOK, "ok") }
			router.GET("/ok", ok)
			router.GET("/dear", frameworks.Gin(lim.Route(planlimit.Cost(2))), ok)
			router.GET("/fail", func(c *gin.Context) { *ran++; c.Status(http.StatusInternalServerError) })
			router.GET("/broken", func(c *gin.Context) { *ran++; c.String(http.StatusInternalServerError, "broken") })
			router.GET("/bad", func(c *gin.Context) { *ran++; c.String(http.StatusBadRequest, "bad") })
			return router
		},
		"Echo v5": func(lim *planlimit.Limiter, ran *int) http.Handler {
			e := echo.New()
			e.HTTPErrorHandler = func(c *echo.Context, err error) { _ = c.String(statusOf(err), err.Error()) }
			e.Use(frameworks.Echo(lim.Handler))
			ok := func(c *echo.Context) error { *ran++; return c.String(http.StatusOK, "ok") }
			e.GET("/ok", ok)
			e.GET("/dear", ok, frameworks.Echo(lim.Route(planlimit.Cost(2))))
			e.GET("/fail", func(*echo.Context) error { *ran++; return errBroken })
			e.GET("/broken", func(*echo.Context) error { *ran++; return errBroken }, frameworks.Echo(lim.Route(planlimit.Cost(1))))
			e.GET("/bad", func(*echo.Context) error { *ran++; return errBad })
			return e
		},
		"Echo v4": func(lim *planlimit.Limiter, ran *int) http.Handler {
			e := echov4.New()
			e.HTTPErrorHandler = func(err error, c echov4.Context) { _ = c.String(statusOf(err), err.Error()) }
			e.Use(frameworks.EchoV4(lim.Handler))
			ok := func(c echov4.Context) error { *ran++; return c.String(http.StatusOK, "ok") }
			e.GET("/ok", ok)
			e.GET("/dear", ok, frameworks.EchoV4(lim.Route(planlimit.Cost(2))))
			e.GET("/fail", func(echov4.Context) error { *ran++; return errBroken })
			e.GET("/broken", func(echov4.Context) error { *ran++; return errBroken }, frameworks.EchoV4(lim.Route(planlimit.Cost(1))))
			e.GET("/bad", func(echov4.Context) error { *ran++; return errBad })
			return e
		},
	} {
		t.Run(name, func(t *testing.T) {
			plans := planlimit.Plans{"plan": {Limits: []planlimit.Limit{planlimit.PerMonth(4)}}}
			lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, planlimit.ByAddress("plan", planlimit.PeerAddress),
				planlimit.WithRefunds(func(status int) bool { return status >= 500 }))
			require.NoError(t, err)
			const refusal = `^\{"status":"error","code":"QUOTA_EXCEEDED"[^{}]*\}$`
			ran := 0
			h := mount(lim, &ran)
			for _, step := range []struct {
				path            string
				status, ran     int
				remaining, body string
			}{
				{"/fail", 500, 1, "3", "^(broken)?$"}, // and then refunded
				{"/broken", 500, 2, "3", "^broken$"},  // likewise
				{"/bad", 400, 3, "3", "^bad$"},
				{"/dear", 200, 4, "1", "^ok$"},
				{"/dear", 403, 4, "1", refusal},
				{"/ok", 200, 5, "0", "^ok$"},
				{"/ok", 403, 5, "0", refusal},
			} {
				w := httptest.NewRecorder()
				h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, step.path, nil))
				assert.Equal(t, step.status, w.Code, step.path)
				assert.Regexp(t, step.body, w.Body.String(), step.path)
				assert.Equal(t, step.ran, ran, "handlers run after %s", step.path)
				assert.Equal(t, step.remaining, w.Header().Get("X-RateLimit-Remaining"), step.path)
			}
		})
	}
}
