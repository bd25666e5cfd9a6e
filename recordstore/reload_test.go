package recordstore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestCongestion(t *testing.T) {
	r := reloads{stale: 1}
	for _, step := range []struct {
		says      string
		reads     int
		took      time.Duration
		congested bool
	}{
		{"distance is no congestion", 20, 5 * time.Millisecond, false},
		{"nor is one slow read", 1, 8 * time.Millisecond, false},
		{"but many are", 20, 8 * time.Millisecond, true},
		{"until they are fast again", 20, 5 * time.Millisecond, false},
		{"a database that has moved away seems congested", 1_000, 20 * time.Millisecond, true},
		{"for a while", 20_000, 20 * time.Millisecond, false},
	} {
		for range step.reads {
			r.noteRead(step.took)
		}
		assert.Equal(t, step.congested, r.congested(), step.says)
	}
}
