module github.com/planlimit/planlimit/examples/recipes

go 1.26.0

replace github.com/planlimit/planlimit => ../..

require github.com/planlimit/planlimit v0.0.0

require (
	github.com/coder/websocket v1.8.15
	github.com/go-chi/httprate v0.16.1 // indirect
	github.com/klauspost/cpuid/v2 v2.4.0 // indirect
	github.com/zeebo/xxh3 v1.1.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/time v0.16.0 // indirect
)
