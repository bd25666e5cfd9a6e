package planlimit_test

import (
	"crypto/sha256"
	"encoding/base64"
	"math"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

func (g *rig) resume(token string) planlimit.Decision {
	g.t.Helper()
	d, err := g.Resume(g.t.Context(), token)
	require.NoError(g.t, err)
	return d
}

// newJob returns a rig with one job that has some of everything, and its token.
func newJob(t *testing.T) (*rig, string) {
	g := newRig(t, onePlan(
		planlimit.PerMonth(0).WithOverageCap(9), planlimit.PerMinute(500).Of("tokens").PerKey(), planlimit.Concurrent(1),
		planlimit.PerMonth(10).Of("usd").Per("project").On("video").Named("budget"), planlimit.PerDay(99).Of("rows"),
		planlimit.Concurrent(1).Shared(),
	), planlimit.WithName("api"))
	g.caller.Key, g.caller.BillingAnchor, g.caller.Labels = "sk_secret", utc("2027-06-15 08:00:00"), fields{"project": "é"}
	g.caller.Grants = []planlimit.Grant{{ID: "calls", Limit: "month", Amount: 2}, {ID: "credit", Limit: "budget", Amount: 100}}
	return g, g.admit(planlimit.Group("video"), planlimit.Cost(3), planlimit.Use("tokens", 200), planlimit.Reserve("usd", 50), planlimit.HoldFor(time.Hour)).Token()
}

// A token is "pl1.", its JSON, a dot and a checksum. These two go between the forms.
func tokenJSON(t require.TestingT, token string) []byte {
	decoded, err := base64.RawURLEncoding.DecodeString(strings.Split(token, ".")[1])
	require.NoError(t, err)
	return decoded
}

func tokenOf(decoded []byte) string {
	body := base64.RawURLEncoding.EncodeToString(decoded)
	sum := sha256.Sum256([]byte(body))
	return "pl1." + body + "." + base64.RawURLEncoding.EncodeToString(sum[:9])
}

// ticketIn matches the one part of a token that is random.
var ticketIn = regexp.MustCompile(`[A-Z2-7]{26}`)

// storedToken returns the token of newJob as its first release wrote it. That never changes.
func storedToken(t require.TestingT) string {
	token, err := os.ReadFile("testdata/job_token_pl1.txt")
	require.NoError(t, err)
	return string(token)
}

// withTicketOf returns a token with the JSON given, but the ticket of a live one.
func withTicketOf(t *testing.T, live string, decoded []byte) string {
	return tokenOf(ticketIn.ReplaceAll(decoded, ticketIn.Find(tokenJSON(t, live))))
}

func TestStoredTokenIsResumed(t *testing.T) {
	g, live := newJob(t)
	_, err := g.Resume(t.Context(), storedToken(t))
	require.ErrorContains(t, err, "spent", "it is whole, but its ticket is in another store")

	d := g.resume(withTicketOf(t, live, tokenJSON(t, storedToken(t))))
	assert.Equal(t, []any{"acme", "pro", g.caller.KeyDigest(), int64(3)}, []any{d.Caller.Account, d.Caller.Plan, d.Caller.KeyDigest(), d.Cost})
	require.NoError(t, d.SettleAll(t.Context(), amounts{"tokens": 20, "usd": 30, "rows": 4}))
	for limit, want := range map[string][4]int64{ // used, overage, granted and held
		"month": {3, 1, 2, 0}, "tokens-minute": {20}, "concurrent": {}, "budget": {30, 0, 20, 0}, "rows-day": {4},
	} {
		u := g.usage(limit)
		assert.Equal(t, want, [4]int64{u.Used, u.Overage, u.Granted, u.Held}, limit)
	}
	assert.NoError(t, g.admit().Cancel(t.Context()), "the shared slot is free")
}

func TestTokenHasNoSecretAndSuitsAURL(t *testing.T) {
	_, token := newJob(t)
	assert.Regexp(t, `^[\w.-]+$`, token)
	assert.NotContains(t, string(tokenJSON(t, token)), "sk_secret")
}

func TestDamagedTokens(t *testing.T) {
	g, token := newJob(t)
	damaged := []string{"", "pl1.", "pl1..", token + "A", token + "." + token, strings.ToLower(token), tokenOf([]byte("{}")), tokenOf([]byte("null"))}
	for i := range token {
		damaged = append(damaged, token[:i], token[:i]+token[i+1:], token[:i]+string(token[i]^1)+token[i+1:])
	}
	for _, bad := range damaged {
		_, err := g.Resume(t.Context(), bad)
		require.ErrorContains(t, err, "damaged", bad)
	}
	_, err := newRig(t, heldPlan).Resume(t.Context(), token)
	require.ErrorContains(t, err, `the limiter "api"`)
	assert.NoError(t, g.resume(" "+token+"\n").Cancel(t.Context()))
}

// settleAnyToken gives Resume the JSON of a token, with a valid checksum and ticket.
// Whatever it accepts must be safe to use.
func settleAnyToken(t *testing.T, data []byte, use uint8) {
	g, live := newJob(t)
	d, err := g.Resume(t.Context(), withTicketOf(t, live, data))
	if err != nil {
		require.ErrorContains(t, err, "planlimit: ")
		return
	}
	d.Token()
	_, _ = d.Describe()
	switch use % 3 {
	case 0:
		_ = d.Cancel(t.Context())
	case 1:
		_ = d.Settle(t.Context(), 7)
	default:
		_ = d.SettleAll(t.Context(), amounts{"tokens": 1, "usd": 70, "rows": 1})
	}
	for _, s := range g.statements(planlimit.StatementQuery{}) {
		require.True(t, s.Overage >= 0 && s.Granted >= 0 && s.Overage+s.Granted <= s.Used && s.Start.Before(s.End), "%+v from %s", s, data)
	}
}

func FuzzToken(f *testing.F) {
	f.Add([]byte(storedToken(f)), uint8(0))
	for use := range uint8(3) {
		f.Add(tokenJSON(f, storedToken(f)), use)
	}
	f.Fuzz(func(t *testing.T, data []byte, use uint8) {
		_, err := newRig(t, heldPlan).Resume(t.Context(), string(data))
		require.Error(t, err)
		settleAnyToken(t, data, use)
	})
}

func TestTokensWithAbsurdFigures(t *testing.T) {
	data := tokenJSON(t, storedToken(t))
	for _, at := range regexp.MustCompile(`[:,[](\d+)`).FindAllSubmatchIndex(data, -1) {
		for _, n := range []int64{math.MinInt64, -1, 0, 2, math.MaxInt64} {
			for use := range uint8(3) {
				settleAnyToken(t, slices.Concat(data[:at[2]], strconv.AppendInt(nil, n, 10), data[at[3]:]), use)
			}
		}
	}
}

func TestOnlyAnOpenJobHasAToken(t *testing.T) {
	g := newRig(t, heldPlan)
	job := g.admit(planlimit.HoldFor(time.Hour))
	refused, err := g.Decide(t.Context(), acme, planlimit.HoldFor(time.Hour))
	require.NoError(t, err)
	require.NotEmpty(t, job.Token())
	require.NoError(t, job.Cancel(t.Context()))
	plain := g.admit()
	assert.Empty(t, job.Token()+refused.Token()+plain.Token()+planlimit.Decision{}.Token())
	assert.NoError(t, plain.Cancel(t.Context()))
}

func TestJobOutlivesItsRequestUnlessThatIsRefunded(t *testing.T) {
	for _, status := range []int{http.StatusAccepted, http.StatusBadGateway} {
		g := newRig(t, heldPlan, planlimit.WithRefunds(serverErrors))
		var token string
		g.handler = g.Handler(g.Route(planlimit.Reserve("usd", 40), planlimit.HoldFor(time.Hour))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			d, _ := planlimit.FromContext(r.Context())
			token = d.Token()
			w.WriteHeader(status)
		})))
		g.get()
		if g.clock.advance(50 * time.Minute); status == http.StatusBadGateway {
			_, err := g.Resume(t.Context(), token)
			require.ErrorContains(t, err, "spent")
			g.assertFree(0)
			continue
		}
		assertRefusal(t, g.get(), 429, planlimit.CodeConcurrencyLimit)
		require.NoError(t, g.resume(token).SettleAll(t.Context(), amounts{"usd": 7}))
		g.assertFree(7)
	}
}

func TestJobIsSettledAfterItsPlanHasGone(t *testing.T) {
	g := newRig(t, heldPlan)
	token := g.admit(planlimit.Reserve("usd", 40), planlimit.HoldFor(time.Hour)).Token()
	require.NoError(t, g.SetPlans(planlimit.Plans{"other": {Limits: limits{planlimit.PerMonth(5)}}}))
	require.NoError(t, g.resume(token).SettleAll(t.Context(), amounts{"usd": 7}))
	assert.Equal(t, []int64{7}, g.usedByPeriod("usd-month"))
}

func TestTokenIsGoodUntilADayAfterItsHold(t *testing.T) {
	g := newRig(t, heldPlan)
	token := g.admit(planlimit.Reserve("usd", 40), planlimit.HoldFor(time.Hour)).Token()
	g.clock.advance(25*time.Hour - time.Second)
	d := g.resume(token)
	g.clock.advance(time.Second)
	require.ErrorContains(t, d.Settle(t.Context(), 1), "lapsed")
	g.assertFree(0)
}

func TestTokenOutlastsAnOutage(t *testing.T) {
	store := newHookedStore()
	g := newRigOn(t, store, heldPlan)
	token := g.admit(planlimit.Reserve("usd", 40), planlimit.HoldFor(time.Hour)).Token()
	d := g.resume(token)
	store.onCharge, store.onAdjust = failWith(errOutage), failWith(errOutage)
	_, err := g.Resume(t.Context(), token)
	require.ErrorIs(t, err, errOutage)
	require.ErrorIs(t, d.Cancel(t.Context()), errOutage)
	store.onCharge, store.onAdjust = nil, nil
	require.NoError(t, g.resume(token).SettleAll(t.Context(), amounts{"usd": 7}))
	g.assertFree(7)
}

func TestLateJobLeavesAMonthThatWasCutShortAsItIs(t *testing.T) {
	for name, cutAt := range map[string]time.Time{"its own": noon.Add(time.Hour), "the next": monthEnd.Add(time.Hour)} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, onePlan(planlimit.PerMonth(100).Of("usd")))
			token := g.admit(planlimit.Reserve("usd", 40), planlimit.HoldFor(30*24*time.Hour)).Token()
			g.clock.set(cutAt.Add(-time.Minute))
			g.admit(planlimit.Use("usd", 1))
			g.clock.set(cutAt)
			g.caller.BillingAnchor = cutAt
			g.admit(planlimit.Use("usd", 2))
			g.clock.advance(24 * time.Hour)
			require.True(t, g.statements(planlimit.StatementQuery{})[0].Final)
			require.NoError(t, g.resume(token).SettleAll(t.Context(), amounts{"usd": 30}))
			assert.Equal(t, []int64{1, 32}, g.usedByPeriod("usd-month"))
		})
	}
}

func TestTokenChangesNoHeader(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(9), planlimit.PerMonth(100).Of("usd")), planlimit.WithHeaders(planlimit.XHeaders|planlimit.IETFHeaders))
	g.admit(planlimit.Use("usd", 60))
	d := g.admit(planlimit.HoldFor(time.Hour))
	before, _ := d.Describe()
	d.Token()
	after, _ := d.Describe()
	assert.Equal(t, before, after)
}
