// Package planfile shows how to keep plans in YAML. Its tests hold
// docs/plans.schema.json and planlimit.ParsePlans in agreement.
package planfile

import (
	"sigs.k8s.io/yaml"

	"github.com/planlimit/planlimit"
)

// ParseYAML is [planlimit.ParsePlans] for YAML.
func ParseYAML(data []byte) (planlimit.Plans, error) {
	data, err := yaml.YAMLToJSONStrict(data) // strict, so that a repeated plan is an error
	if err != nil {
		return nil, err
	}
	return planlimit.ParsePlans(data)
}
