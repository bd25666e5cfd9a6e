package main

import (
	"fmt"
	"os"

	"github.com/planlimit/planlimit"
)

// loadPlans puts a file's plans in force. After an error the old ones go on serving.
func loadPlans(lim *planlimit.Limiter, file string) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	plans, err := planlimit.ParsePlans(data)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	for _, caller := range customers {
		if _, ok := plans[caller.Plan]; !ok {
			return fmt.Errorf("%s: there is no plan %q, which %s is on", file, caller.Plan, caller.Account)
		}
	}
	if err := lim.SetPlans(plans); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}
