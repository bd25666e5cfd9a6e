// Package frameworks shows how to mount a limiter in Gin and Echo. The adapters
// are a few lines each, to be copied. Package rpc has those for gRPC and Connect.
package frameworks

import (
	"net/http"

	"github.com/gin-gonic/gin"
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
