package client_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/client"
)

// shows is a success that shows a limit in the X- headers.
func shows(limit, resetIn int) reply {
	return reply{header: fmt.Sprintf("X-RateLimit-Limit: %d\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: %d", limit, resetIn)}
}

// requireGap checks the time between the last two calls, allowing for headroom.
func requireGap(t *testing.T, s *server, want time.Duration) {
	t.Helper()
	n := len(s.calls)
	gap := s.calls[n-1].at - s.calls[n-2].at
	require.GreaterOrEqual(t, gap, want)
	require.LessOrEqual(t, gap, want+want/20)
}

func TestPaceIsLearntFromHeaders(t *testing.T) {
	const tenth = 100 * time.Millisecond
	day := reply{header: shows(3, 20).header + "\nX-RateLimit-Limit-Day: 3\nX-RateLimit-Remaining-Day: 0"}
	month := reply{header: shows(9000, 1).header + "\nX-RateLimit-Limit-Month: 9000\nX-RateLimit-Remaining-Month: 0"}
	for name, tt := range map[string]struct {
		replies []reply
		gap     time.Duration
	}{
		"no limit":                        {[]reply{ok}, 0},
		"a second":                        {[]reply{shows(10, 2)}, tenth},
		"no reset":                        {[]reply{{header: "X-RateLimit-Limit: 10"}}, tenth},
		"a minute":                        {[]reply{shows(30, 60)}, 2 * time.Second},
		"a minute that is nearly over":    {[]reply{shows(3, 60), shows(3, 1)}, 20 * time.Second},
		"a quota alone":                   {[]reply{shows(500, 40_000)}, 0},
		"a quota replaces the rate":       {[]reply{shows(10, 1), shows(500, 40_000)}, tenth},
		"the day, just before midnight":   {[]reply{shows(10, 1), day}, tenth},
		"the month, in its last second":   {[]reply{shows(10, 1), month}, tenth},
		"a response without limits":       {[]reply{shows(10, 1), ok}, tenth},
		"a lower limit":                   {[]reply{shows(100, 1), shows(10, 1)}, tenth},
		"a higher limit":                  {[]reply{shows(10, 1), shows(20, 1)}, tenth / 2},
		"a limit of 0":                    {[]reply{shows(0, 1)}, 0},
		"a negative limit":                {[]reply{shows(-10, 1)}, 0},
		"a huge limit":                    {[]reply{{header: "X-RateLimit-Limit: " + strings.Repeat("9", 30)}}, 0},
		"the slowest policy but no quota": {[]reply{{header: `RateLimit-Policy: "s";q=50;w=1, "m";q=600;w=60, "d";q=5;w=86400`}}, tenth},
	} {
		run(t, name, func(t *testing.T) {
			s := script(tt.replies...)
			flood(t, s.client(client.WithPacing()), 1, 40)
			requireGap(t, s, tt.gap)
		})
	}
}

func TestMixedRoutesKeepToTheSlowerPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := script(shows(10, 1), shows(100, 1), shows(100, 1))
		flood(t, s.client(client.WithPacing()), 1, 5)
		requireGap(t, s, 100*time.Millisecond)
	})
}

func TestEachHostAndKeyHasItsOwnPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := script(shows(1, 1))
		c := s.client(client.WithPacing())
		get(t, c, api, "X-API-Key: a")
		get(t, c, api, "X-API-Key: b")
		get(t, c, api, "Authorization: Bearer c")
		get(t, c, "https://other.example", "X-API-Key: a")
		require.Zero(t, time.Since(s.start))
		get(t, c, api+"/elsewhere", "x-api-key: a\nAccept: text/plain")
		requireGap(t, s, time.Second)
	})
}

func TestOnlyRecentPacesAreKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := script(shows(1, 1))
		c := s.client(client.WithPacing())
		for i := range 4097 {
			get(t, c, api, fmt.Sprint("X-API-Key: ", i))
		}
		get(t, c, api, "X-API-Key: 0")
		requireGap(t, s, 0)
		get(t, c, api, "X-API-Key: 4096")
		requireGap(t, s, time.Second)
	})
}

func TestARefusalHoldsTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := script(shows(10, 1), reply{429, "Retry-After: 5", ""}, shows(10, 1))
		flood(t, s.client(client.WithPacing()), 8, 1)
		requireWaited(t, 5*time.Second, s.calls[2].at-s.calls[1].at)
		for i := 3; i < len(s.calls); i++ {
			require.GreaterOrEqual(t, s.calls[i].at-s.calls[i-1].at, 100*time.Millisecond)
		}
	})
}

func TestASlowFirstRequestHoldsTheRestForASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serve(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Minute) }))
		require.Equal(t, time.Minute+time.Second, flood(t, s.client(client.WithPacing()), 5, 1))
	})
}

func TestLeavingTheQueue(t *testing.T) {
	for name, tt := range map[string]struct {
		context func(context.Context) (context.Context, context.CancelFunc)
		maxWait time.Duration
		want    error
		after   time.Duration
	}{
		"the deadline is too near": {
			func(ctx context.Context) (context.Context, context.CancelFunc) {
				return context.WithTimeout(ctx, time.Second)
			}, time.Minute, client.ErrQueueTooLong, 0,
		},
		"the maximum wait is too short": {context.WithCancel, 5 * time.Second, client.ErrQueueTooLong, 0},
		"cancelled":                     {context.WithCancel, time.Minute, context.Canceled, 6 * time.Second},
	} {
		run(t, name, func(t *testing.T) {
			s := script(shows(1, 10))
			c := s.client(client.WithPacing(), client.WithMaxWait(tt.maxWait))
			get(t, c, api, "")

			ctx, cancel := tt.context(t.Context())
			time.AfterFunc(6*time.Second, cancel)
			body := &trackedBody{Reader: strings.NewReader("payload")}
			_, err := do(c, request(ctx, "POST", api, "", body))
			require.ErrorIs(t, err, tt.want)
			require.Equal(t, tt.after, time.Since(s.start))
			require.Equal(t, 1, body.closed)

			time.Sleep(6*time.Second - tt.after)
			get(t, c, api, "")
			require.Len(t, s.calls, 2)
			requireGap(t, s, 10*time.Second) // The turn was given back.
		})
	}
}

func TestARetryWithNoTurnReturnsItsRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := script(reply{429, "Retry-After: 1\n" + shows(1, 10).header, "slow down"})
		got, err := do(s.client(client.WithPacing(), client.WithMaxWait(5*time.Second)), request(t.Context(), "GET", api, "", nil))
		require.NoError(t, err)
		require.Equal(t, reply{429, "", "slow down"}, got)
	})
}

func TestWithoutPacingRequestsAreIndependent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := script(reply{429, "Retry-After: 30", ""}, shows(1, 1))
		c := s.client()
		var wg sync.WaitGroup
		wg.Go(func() { get(t, c, api, "") })
		synctest.Wait()
		require.Zero(t, flood(t, c, 5, 5))
		wg.Wait()
	})
}
