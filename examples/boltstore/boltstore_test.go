package boltstore_test

import (
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/examples/boltstore"
	"github.com/planlimit/planlimit/ledger"
	"github.com/planlimit/planlimit/storetest"
)

func open(t *testing.T, path string) planlimit.Store {
	db, err := bbolt.Open(path, 0o600, nil)
	require.NoError(t, err)
	store, err := boltstore.New(db)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errors.Join(store.Close(), db.Close())) })
	return store
}

func TestStore(t *testing.T) {
	storetest.Run(t, func(t *testing.T) planlimit.Store { return open(t, filepath.Join(t.TempDir(), "usage.db")) })
}

func TestCountsOutlastARestart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "usage.db")
	for run := int64(1); run <= 2; run++ {
		t.Run("run", func(t *testing.T) {
			r := &ledger.Request{
				Account: "acme", Counts: make([]ledger.Count, 1),
				Charges: []ledger.Charge{{Kind: ledger.Window, Name: "hour", Amount: 1, Max: 10, Window: time.Hour}},
			}
			_, err := open(t, path).Charge(t.Context(), r)
			require.NoError(t, err)
			assert.Equal(t, run, r.Counts[0].Used)
		})
	}
}
