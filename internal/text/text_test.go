package text

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPrintableASCIISeesEveryByte(t *testing.T) {
	for at := range 11 {
		for b := range 256 {
			s := strings.Repeat("~", at) + string([]byte{byte(b)}) + strings.Repeat(" ", 10-at)
			require.Equal(t, ' ' <= b && b <= '~', printableASCII(s), "%q", s)
		}
	}
}
