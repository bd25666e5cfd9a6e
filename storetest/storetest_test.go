package storetest_test

import (
	"testing"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/storetest"
)

func TestMemoryStore(t *testing.T) {
	storetest.Run(t, func(*testing.T) planlimit.Store { return planlimit.NewMemoryStore() })
}
