package memory

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTableAgreesWithAMap(t *testing.T) {
	// Few hashes, at both ends of the range, make probes collide and wrap around.
	hashes := []uint32{1, 3, 1<<31 | 1, math.MaxUint32 - 2, math.MaxUint32}
	const ids = 60
	random := rand.New(rand.NewPCG(1, 2))
	var tab table
	want := map[int]*account{}
	name := func(i int) string { return strings.Repeat("x", i) + "!" } // some too long to lie inline

	for step := range 3_000 {
		i, growing := random.IntN(ids), step/500%2 == 0
		switch a := want[i]; {
		case a == nil && growing:
			want[i] = &account{shape: new(shape)}
			want[i].setID(name(i))
			tab.insert(hashes[i%len(hashes)], slot{account: want[i]})
		case a != nil && (!growing || step%3 == 0):
			tab.remove(slices.Index(tab.slots, slot{account: a}))
			tab.shrink()
			delete(want, i)
		}
		require.Equal(t, len(want), tab.size)
		require.LessOrEqual(t, len(tab.hashes), max(minSlots, 8*tab.size))
		for i := range ids {
			if got := tab.find(hashes[i%len(hashes)], "", name(i)); got == nil && want[i] != nil || got != nil && got.account != want[i] {
				t.Fatalf("step %d: account %d is in %v, want %p", step, i, got, want[i])
			}
		}
	}
}

func TestAccountFitsItsSizeClass(t *testing.T) {
	assert.LessOrEqual(t, reflect.TypeFor[account]().Size(), uintptr(176))
}
