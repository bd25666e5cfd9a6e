package client_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/client"
)

func TestKeysTakeTurns(t *testing.T) {
	wait := func(status int, seconds string) reply { return reply{status, "Retry-After: " + seconds, ""} }
	for name, tt := range map[string]struct {
		replies  []reply
		requests int
		keys     string
		took     time.Duration
	}{
		"in order":                     {[]reply{ok}, 4, "a b c a", 0},
		"a waiting key is skipped":     {[]reply{ok, wait(429, "30"), ok}, 5, "a b c a c a", 0},
		"so is one with no quota left": {[]reply{wait(403, "86400"), ok}, 4, "a b c b", 0},
		"any other 403 pauses no key":  {[]reply{{status: 403}, ok}, 4, "a b c a", 0},
		"a 503 is waited for":          {[]reply{wait(503, "5"), ok}, 3, "a b c a", 5 * time.Second},
	} {
		run(t, name, func(t *testing.T) {
			s := script(tt.replies...)
			c := s.client(client.WithKeys(api, "X-API-Key", "a", "b", "c"))
			for range tt.requests {
				get(t, c, api, "")
			}
			require.Equal(t, strings.Fields(tt.keys), s.sent("X-API-Key"))
			requireWaited(t, tt.took, time.Since(s.start))
		})
	}
}

func TestWhenEveryKeyIsWaiting(t *testing.T) {
	run(t, "the first to come free is used", func(t *testing.T) {
		s := script(reply{429, "Retry-After: 30", ""}, reply{429, "Retry-After: 5", ""}, reply{429, "Retry-After: 20", ""}, ok)
		require.Equal(t, 200, get(t, s.client(client.WithKeys(api, "X-API-Key", "a", "b", "c")), api, ""))
		require.Equal(t, []string{"a", "b", "c", "b"}, s.sent("X-API-Key"))
		requireWaited(t, 5*time.Second, s.calls[3].at-s.calls[1].at)
	})
	run(t, "a wait of hours leaves it to the server, which may have relented", func(t *testing.T) {
		s := script(reply{429, "Retry-After: 3600", ""}, ok)
		c := s.client(client.WithKeys(api, "X-API-Key", "a"))
		require.Equal(t, 429, get(t, c, api, ""))
		time.Sleep(time.Second)
		require.Equal(t, 200, get(t, c, api, ""))
		time.Sleep(59 * time.Minute)
		require.Equal(t, 200, get(t, c, api, ""))
		require.Equal(t, 59*time.Minute+time.Second, time.Since(s.start), "the success lifted the pause")
	})
}

func TestAKeyComesBackAfterItsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := script(reply{429, "Retry-After: 30", ""}, ok)
		c := s.client(client.WithKeys(api, "authorization", "a", "b"))
		get(t, c, api, "")
		time.Sleep(30 * time.Second)
		get(t, c, api, "")
		require.Equal(t, []string{"Bearer a", "Bearer b", "Bearer a"}, s.sent("Authorization"))
	})
}

func TestKeysGoOnlyToTheirOrigin(t *testing.T) {
	s := script(ok)
	c := s.client(client.WithKeys(api, "X-Token", "a"), client.WithKeys("https://other.example", "X-Token", "b"))
	get(t, c, "https://API.example.com:443/v1", "")
	get(t, c, "https://other.example", "")
	get(t, c, api, "X-Token: mine")
	get(t, c, "http://api.example.com", "")
	get(t, c, "https://third.example", "")
	require.Equal(t, []string{"a", "b", "mine", "", ""}, s.sent("X-Token"))
}

func redirects(urls []string) *server {
	var replies []reply
	for _, url := range urls[1:] {
		replies = append(replies, reply{307, "Location: " + url, ""})
	}
	return script(append(replies, ok)...)
}

func TestKeysAndRedirects(t *testing.T) {
	for name, tt := range map[string]struct {
		urls []string
		want []string
	}{
		"same origin":    {[]string{api, api + "/moved"}, []string{"k", "k"}},
		"another host":   {[]string{api, "https://other.example"}, []string{"k", ""}},
		"a subdomain":    {[]string{api, "https://files.api.example.com"}, []string{"k", ""}},
		"another port":   {[]string{api, api + ":8443"}, []string{"k", ""}},
		"a downgrade":    {[]string{api, "http://api.example.com"}, []string{"k", ""}},
		"away and stays": {[]string{api, "https://other.example", "https://other.example/2"}, []string{"k", "", ""}},
		"away and back":  {[]string{api, "https://other.example", api}, []string{"k", "", ""}},
	} {
		t.Run(name+"/WithKeys", func(t *testing.T) {
			s := redirects(tt.urls)
			get(t, s.client(client.WithKeys(api, "X-Token", "k")), api, "")
			require.Equal(t, tt.want, s.sent("X-Token"))
		})
		for _, header := range []string{"Authorization", "X-Api-Key", "X-Expand-Api-Key"} {
			t.Run(name+"/"+header, func(t *testing.T) {
				s := redirects(tt.urls)
				get(t, s.client(), api, header+": k\nAccept: text/plain")
				require.Equal(t, tt.want, s.sent(header))
				require.Equal(t, slices.Repeat([]string{"text/plain"}, len(tt.urls)), s.sent("Accept"))
			})
		}
	}

	t.Run("an upgrade keeps the key", func(t *testing.T) {
		s := redirects([]string{"http://api.example.com", api})
		get(t, s.client(), "http://api.example.com", "X-Api-Key: k")
		require.Equal(t, []string{"k", "k"}, s.sent("X-API-Key"))
	})
	t.Run("a request's own value in the WithKeys header is a key too", func(t *testing.T) {
		s := redirects([]string{api, "https://other.example"})
		get(t, s.client(client.WithKeys(api, "X-Token", "k")), api, "X-Token: mine")
		require.Equal(t, []string{"mine", ""}, s.sent("X-Token"))
	})
	t.Run("a redirect from who knows where gets no key", func(t *testing.T) {
		s := script(ok)
		req := request(t.Context(), "GET", api, "Authorization: mine", nil)
		req.Response = &http.Response{}
		_, err := do(s.client(client.WithKeys(api, "X-Token", "k")), req)
		require.NoError(t, err)
		require.Empty(t, s.calls[0].header)
	})
	t.Run("CheckRedirect may give the new host its own key", func(t *testing.T) {
		s := redirects([]string{api, "https://other.example"})
		c := s.client()
		c.CheckRedirect = func(r *http.Request, _ []*http.Request) error {
			r.Header.Set("X-API-Key", "theirs")
			return nil
		}
		get(t, c, api, "X-Api-Key: k")
		require.Equal(t, []string{"k", "theirs"}, s.sent("X-API-Key"))
	})
}
