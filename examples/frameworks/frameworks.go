// Package frameworks shows how to mount a limiter in Gin and Echo. The adapters
// are a few lines each, to be copied.
package frameworks

import (
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"
)

// Gin adapts Limiter.Handler or a Limiter.Route: router.Use(Gin(lim.Handler)).
func Gin(limit func(http.Handler) http.Handler) gin.HandlerFunc {
	return func(c *gin.Context) {
		limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c.Request = r
			c.Next()
			w.WriteHeader(c.Writer.Status()) // writes nothing, but lets WithRefunds see it
		})).ServeHTTP(c.Writer, c.Request)
		c.Abort() // after a refusal, Gin would otherwise go on to the handler
	}
}

// Echo adapts Limiter.Handler or a Limiter.Route: e.Use(Echo(lim.Handler)).
// Without WithRefunds, echo.WrapMiddleware alone does as well.
func Echo(limit func(http.Handler) http.Handler) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return echo.WrapMiddleware(limit)(func(c echo.Context) error {
			err := next(c)
			if err != nil {
				c.Error(err) // now, so that WithRefunds sees its status
			}
			return err
		})
	}
}
