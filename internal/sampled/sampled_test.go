package sampled_test

import (
	"bytes"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/planlimit/planlimit/internal/sampled"
)

func TestTenAtOnceAndThenOneASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		logger := sampled.New(slog.New(slog.NewTextHandler(&out, nil)))
		flood := func() string {
			out.Reset()
			for range 100 {
				logger.Error(t.Context(), "failed", errors.New("cause"))
			}
			return out.String()
		}
		assert.Equal(t, 10, strings.Count(flood(), "level=ERROR msg=failed error=cause\n"))
		time.Sleep(time.Second)
		assert.Regexp(t, `^.* error=cause skipped=90\n$`, flood())
		time.Sleep(time.Second)
		assert.Regexp(t, `^.* error=cause skipped=99\n$`, flood())
	})
}

func TestNilMeansTheDefaultAtTheTime(t *testing.T) {
	logger := sampled.New(nil)
	var out bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&out, nil)))
	logger.Error(t.Context(), "failed", errors.New("cause"))
	assert.Contains(t, out.String(), "error=cause")
}
