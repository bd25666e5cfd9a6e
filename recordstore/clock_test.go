package recordstore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestClock(t *testing.T) {
	host := time.UnixMilli
	var c clock
	for _, step := range []struct {
		says                    string
		sent, reading, received int64
		ahead                   int64 // of the host's clock, afterwards
	}{
		{"the first reading counts from its arrival", 0, 5002, 10, 4992},
		{"one that came back faster is closer", 100, 5102, 104, 4998},
		{"one that came back slowly does not set the clock back", 200, 5202, 900, 4998},
		{"the database's clock steps back", 1000, 3002, 1004, 1998},
		{"and forward", 2000, 9002, 2004, 6998},
	} {
		c.observe(host(step.reading), host(step.sent), host(step.received))
		assert.Equal(t, host(3000+step.ahead), c.at(host(3000)), step.says)
	}
}
