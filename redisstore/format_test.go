package redisstore_test

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"math"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/internal/remotetest"
)

// doubles packs numbers as the script does.
func doubles(numbers ...float64) string {
	var b []byte
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(n))
	}
	return string(b)
}

// The file holds the sample as format 1 wrote it, with values in hex and their
// times for pruning put off to 2090. It must never change.
func TestReadsFormat1(t *testing.T) {
	file, err := os.ReadFile("testdata/format1.json")
	require.NoError(t, err)
	var hashes map[string]map[string]string
	require.NoError(t, json.Unmarshal(file, &hashes))

	client, store := start(t)
	for key, fields := range hashes {
		for field, encoded := range fields {
			value, err := hex.DecodeString(encoded)
			require.NoError(t, err)
			require.NoError(t, client.HSet(t.Context(), key, field, value).Err())
		}
	}
	remotetest.CheckSample(t, store, 1)
}

func TestReadsWhatItWrites(t *testing.T) {
	_, store := start(t)
	remotetest.WriteSample(t, store)
	remotetest.CheckSample(t, store, 2)
}
