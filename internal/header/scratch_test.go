package header

import (
	"math"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDecimalMatchesStrconv(t *testing.T) {
	numbers := []int64{math.MinInt64, -1, math.MaxInt64}
	for n := range int64(10_000) { // every value of each half of eight digits
		numbers = append(numbers, n, n*10_001, n*1_0001_0001_0001)
	}
	for power := int64(10); power <= 1e17; power *= 10 {
		numbers = append(numbers, power-1, power, power+1)
	}
	for random := rand.New(rand.NewPCG(1, 1)); len(numbers) < 50_000; {
		numbers = append(numbers, random.Int64()>>random.IntN(63))
	}
	var s Scratch
	texts := make([]string, len(numbers))
	for i, n := range numbers {
		texts[i] = s.Decimal(n)
	}
	for i, n := range numbers { // afterwards, so that a block used twice would show
		require.Equal(t, strconv.FormatInt(n, 10), texts[i])
	}
}

func BenchmarkHeaderValue(b *testing.B) {
	var values []string
	b.Run("scratch", func(b *testing.B) {
		var s Scratch
		for n := int64(123_456); b.Loop(); n++ {
			values = s.Value(s.Decimal(n))
		}
	})
	b.Run("strconv", func(b *testing.B) {
		for n := int64(123_456); b.Loop(); n++ {
			values = []string{strconv.FormatInt(n, 10)}
		}
	})
	sunk = values[0]
}

var sunk string
