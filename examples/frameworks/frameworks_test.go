package frameworks_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/examples/frameworks"
)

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
			return router
		},
		"Echo": func(lim *planlimit.Limiter, ran *int) http.Handler {
			e := echo.New()
			e.Use(frameworks.Echo(lim.Handler))
			ok := func(c echo.Context) error { *ran++; return c.String(http.StatusOK, "ok") }
			e.GET("/ok", ok)
			e.GET("/dear", ok, frameworks.Echo(lim.Route(planlimit.Cost(2))))
			e.GET("/fail", func(echo.Context) error { *ran++; return errors.New("broken") })
			return e
		},
	} {
		t.Run(name, func(t *testing.T) {
			plans := planlimit.Plans{"plan": {Limits: []planlimit.Limit{planlimit.PerMonth(3)}}}
			lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, planlimit.ByAddress("plan", planlimit.PeerAddress),
				planlimit.WithRefunds(func(status int) bool { return status >= 500 }))
			require.NoError(t, err)
			ran := 0
			h := mount(lim, &ran)
			for _, step := range []struct {
				path        string
				status, ran int
				remaining   string
			}{
				{"/fail", 500, 1, "2"}, // and then refunded
				{"/dear", 200, 2, "1"},
				{"/dear", 403, 2, "1"},
				{"/ok", 200, 3, "0"},
				{"/ok", 403, 3, "0"},
			} {
				w := httptest.NewRecorder()
				h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, step.path, nil))
				assert.Equal(t, step.status, w.Code, step.path)
				assert.Equal(t, step.ran, ran, "handlers run after %s", step.path)
				assert.Equal(t, step.remaining, w.Header().Get("X-RateLimit-Remaining"), step.path)
			}
		})
	}
}
