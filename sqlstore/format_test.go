package sqlstore_test

import (
	"database/sql"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/internal/remotetest"
	"github.com/planlimit/planlimit/ledger"
	"github.com/planlimit/planlimit/sqlstore"
)

// The sample of format 2 is the shared one, and an account with all that is new.
const (
	january, february, march = 3_786_912_000, 3_789_590_400, 3_792_009_600 // of 2090
	project                  = `é "a"; b'\`
)

type stoppedClock int64

func (c stoppedClock) Now() time.Time { return time.Unix(int64(c), 0) }

func request(now int64, charges ...ledger.Charge) *ledger.Request {
	return &ledger.Request{
		Limiter: "ai", Account: "initech", Now: now, Clock: stoppedClock(now), Charges: charges, Counts: make([]ledger.Count, len(charges)),
	}
}

func month(amount int64) ledger.Charge {
	return ledger.Charge{Name: "month", Amount: amount, Max: 100, MaxOverage: 10, Start: february, End: march, Keep: 1e7}
}

func projectMonth(start, end, amount int64) ledger.Charge {
	return ledger.Charge{Name: "project-month", Label: project, Amount: amount, Max: ledger.Unlimited, Start: start, End: end, Keep: 1e7}
}

func held(name, label string, amount int64) ledger.Charge {
	return ledger.Charge{Kind: ledger.Hold, Name: name, Label: label, Amount: amount, Max: ledger.Unlimited, Window: time.Hour}
}

var gift = ledger.Charge{Kind: ledger.Grant, Name: "month", Label: "gift 1", Max: 30}

func writeFormat2(t *testing.T, store *sqlstore.Store) {
	remotetest.WriteSample(t, store)
	for _, r := range []*ledger.Request{
		request(january, projectMonth(january, february, 7)),
		request(february, month(145), held("month", "", 20), gift, projectMonth(february, march, 3), held("job:", "J1", 1)),
	} {
		require.NoError(t, store.Adjust(t.Context(), r))
	}
}

// The files must never change.
func readsFormat2(t *testing.T, d database) {
	d.needsInvokerViews(t)
	store := d.openOn(t, d.withFixtures(t, "format2_tables_"+d.driver(), "format2_rows"))
	remotetest.CheckSample(t, store, 2)

	var periods []ledger.Period
	for p, err := range store.Periods(t.Context(), ledger.Query{Limiter: "ai", Through: math.MaxInt64, Now: february, Grants: true}) {
		require.NoError(t, err)
		periods = append(periods, p)
	}
	assert.ElementsMatch(t, []ledger.Period{
		{Account: "initech", Name: "month", Start: february, End: march, Keep: 1e7, Used: 145, Overage: 10, Granted: 30, Max: 100},
		{Account: "initech", Name: "project-month", Label: project, Start: january, End: february, Keep: 1e7, Used: 7, Max: ledger.Unlimited},
		{Account: "initech", Name: "project-month", Label: project, Start: february, End: march, Keep: 1e7, Used: 3, Max: ledger.Unlimited},
		{Account: "initech", Label: "gift 1", Used: 30, Grant: true},
	}, periods)

	r := request(february+1, month(-6), held("month", "", 0), held("job:", "J1", 0))
	require.NoError(t, store.Adjust(t.Context(), r))
	assert.Equal(t, []ledger.Count{{Used: 139, Overage: 9, Granted: 30, Start: february, End: march}, {Used: 20}, {Used: 1}}, r.Counts,
		"a refund comes off the 5 that were waived first")
}

func writesFormat2(t *testing.T, d database) {
	writeFormat2(t, d.open(t))
	fixture, err := os.ReadFile("testdata/format2_rows.sql")
	require.NoError(t, err)
	rows := column[string](t, d.connect(t), `
		SELECT '(''' || limiter || ''', ''' || account || ''', ''' || replace(part, '''', '''''') || ''', ''' || state || ''', '
		FROM planlimit_state WHERE account <> ''`)
	assert.Len(t, rows, 11)
	for _, row := range rows {
		assert.Contains(t, string(fixture), row)
	}
}

func viewShowsFormat2(t *testing.T, d database) {
	writeFormat2(t, d.open(t))
	assert.Equal(t, []string{
		"project-month|" + project + "|3|0|0|none",
		"project-month|" + project + "|7|0|0|none",
		"month||80|0|0|100",
		"month||130|30|0|100",
		"month||145|10|30|100",
	}, column[string](t, d.connect(t), `
		SELECT limit_name || '|' || label || '|' || used || '|' || overage || '|' || granted || '|' || coalesce(CAST(included AS text), 'none')
		FROM planlimit_usage WHERE limit_name <> 'day' ORDER BY used`))
}

func viewLeavesOutShadows(t *testing.T, d database) {
	store := d.open(t)
	for _, limiter := range []string{"", "shadow:", "shadow:api", "Shadow:"} {
		require.NoError(t, store.Adjust(t.Context(), remotetest.Month(limiter, "acme", time.Now(), 1)))
	}
	assert.ElementsMatch(t, []string{"", "Shadow:"}, column[string](t, d.connect(t), `SELECT limiter FROM planlimit_usage`))
}

func erases(t *testing.T, d database) {
	store, db := d.open(t), d.connect(t)
	writeFormat2(t, store)
	exec(t, db, `
		WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1200)
		INSERT INTO planlimit_state SELECT 'ai', 'initech', 'l: ' || i, CASE WHEN i = 1 THEN '' ELSE 'damaged' END, 4000000000 FROM n`)
	for range 2 {
		require.NoError(t, store.Erase(t.Context(), "ai", "initech"))
		assert.Empty(t, column[string](t, db, `SELECT part FROM planlimit_state WHERE account || part || state LIKE '%initech%'`))
	}
	remotetest.CheckSample(t, store, 2)
	r := request(february, month(1), held("month", "", 0), gift)
	require.NoError(t, store.Adjust(t.Context(), r))
	assert.Equal(t, []ledger.Count{{Used: 1, Start: february, End: march}, {}, {}}, r.Counts)
}

// format1Counter is all that a replica of format 1 accepts between two semicolons.
var format1Counter = regexp.MustCompile(`^(q \S+ [0-9a-f]*( \d+){7}|r \S+( [0-9a-f]*( [A-Za-z0-9+/=]*)?)?)$`)

var errUnknownToFormat1 = errors.New("format 1 has no such counter")

// chargeAsFormat1 adds one to an account's month as a replica of format 1 does: it
// locks the row, rejects what it does not know, and leaves out empty logs.
func chargeAsFormat1(d database, db *sql.DB, account string) error {
	tx, err := db.Begin()
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	const row = ` WHERE account = $1 AND part = ''`
	lock := `SELECT state FROM planlimit_state` + row + ` FOR UPDATE`
	if d.driver() == "sqlite" {
		lock = `UPDATE planlimit_state SET state = state` + row + ` RETURNING state`
	}
	var state string
	if err := tx.QueryRow(lock, account).Scan(&state); err != nil {
		return err
	}
	var counters []string
	for counter := range strings.SplitSeq(state, ";") {
		if !format1Counter.MatchString(counter) {
			return fmt.Errorf("%w: %s", errUnknownToFormat1, counter)
		}
		fields := strings.Split(counter, " ")
		if fields[0] == "q" {
			used, _ := strconv.Atoi(fields[6])
			fields[6] = strconv.Itoa(used + 1)
		}
		if len(fields) > 3 {
			counters = append(counters, strings.Join(fields, " "))
		}
	}
	if _, err := tx.Exec(`UPDATE planlimit_state SET state = $1 WHERE account = $2 AND part = ''`, strings.Join(counters, ";"), account); err != nil {
		return err
	}
	return tx.Commit()
}

func oldAndNewCountTogether(t *testing.T, d database) {
	s := generousService(t, d.open(t))
	require.Equal(t, http.StatusOK, s.Status("0"))
	require.Equal(t, http.StatusOK, s.Status("1"))
	db := d.connect(t)
	if d.driver() == "sqlite" {
		db = (d + "?_pragma=busy_timeout(30000)").connect(t)
	}
	assert.Equal(t, []int{1}, column[int](t, db, `SELECT version FROM planlimit_schema`), "or format 1 would not start")

	old := remotetest.StartLoad(t, 2, func(i int) int {
		assert.NoError(t, chargeAsFormat1(d, db, strconv.Itoa(i)))
		time.Sleep(time.Millisecond)
		return http.StatusOK
	})
	current := loadAccounts(t, s, 2)
	old.Await(http.StatusOK, 50)
	current.Await(http.StatusOK, 100)
	assert.Equal(t, 2+old.Stop()[http.StatusOK]+current.Stop()[http.StatusOK], s.Used(""))
}

func oldRejectsNewFeatures(t *testing.T, d database) {
	store, db := d.open(t), d.connect(t)
	for account, charges := range map[string][]ledger.Charge{
		"a hold":         {month(1), held("month", "", 1)},
		"a spent grant":  {month(101), gift},
		"waived overage": {month(111)},
	} {
		r := request(february, charges...)
		r.Account = account
		require.NoError(t, store.Adjust(t.Context(), r))
		assert.ErrorIs(t, chargeAsFormat1(d, db, account), errUnknownToFormat1, account)
	}
	require.NoError(t, store.Adjust(t.Context(), request(february, projectMonth(february, march, 1))))
	labelled := column[string](t, db, `SELECT state FROM planlimit_state WHERE part LIKE 'l:%'`)
	require.Len(t, labelled, 1)
	assert.NotRegexp(t, format1Counter, strings.Split(labelled[0], ";")[0], "or it would be listed without its label")
}
