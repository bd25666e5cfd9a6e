package frameworks

import (
	"net/http"

	"github.com/labstack/echo/v4"
)

// EchoV4 is [Echo] for Echo v4.
func EchoV4(limit func(http.Handler) http.Handler) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return echo.WrapMiddleware(limit)(func(c echo.Context) error {
			if err := next(c); err != nil {
				c.Error(err) // now, so that WithRefunds sees its status
			}
			return nil
		})
	}
}
