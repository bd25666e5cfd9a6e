package text

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPrintableASCIISeesEveryByte(t *testing.T) {
	for place := range 10 * 10 {
		for b := range 256 {
			s := strings.Repeat("~", place/10) + string([]byte{byte(b)}) + strings.Repeat(" ", place%10)
			require.Equal(t, ' ' <= b && b <= '~', printableASCII(s), "%q", s)
		}
	}
}
