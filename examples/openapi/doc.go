// Package openapi shows, in service.yaml, how a service's description refers to
// docs/openapi.yaml. Its tests validate real responses against the two.
package openapi
