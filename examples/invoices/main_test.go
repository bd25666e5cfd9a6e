package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

var february = time.Date(2028, time.February, 1, 0, 0, 0, 0, time.UTC)

func TestLastMonthsOverageIsBilled(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, february.Add(planlimit.StatementGrace)))
	assert.Equal(t, ""+
		"acme     2028-01-01 to 2028-02-01   112345 calls        0 granted    12345 over  $18.52\n"+
		"globex   2027-12-15 to 2028-01-15   250000 calls        0 granted   150000 over  $225.00\n"+
		"hooli    2028-01-01 to 2028-02-01   125000 calls    20000 granted     5000 over  $7.50\n"+
		"\nNearest to this month's quota:\n"+
		"initech   91% of 100000\n"+
		"umbrella  40% of 1000\n"+
		"acme      12% of 100000\n", out.String())
}

func TestNothingIsBilledBeforeItIsFinal(t *testing.T) {
	var out strings.Builder
	assert.ErrorContains(t, run(t.Context(), &out, february), "run again from 2028-02-01T01:00:00Z")
	assert.Empty(t, out.String())
}
