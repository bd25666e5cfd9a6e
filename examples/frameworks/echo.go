package frameworks

import (
	"net/http"

	"github.com/labstack/echo/v5"
)

// Echo adapts Limiter.Handler or a Limiter.Route to Echo v5: e.Use(Echo(lim.Handler)).
// It hands errors to the error handler itself, so middleware that wants to see them
// goes beneath it. Without WithRefunds, echo.WrapMiddleware alone does as well.
func Echo(limit func(http.Handler) http.Handler) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return echo.WrapMiddleware(limit)(func(c *echo.Context) error {
			if err := next(c); err != nil {
				c.Echo().HTTPErrorHandler(c, err) // now, so that WithRefunds sees its status
			}
			return nil
		})
	}
}
