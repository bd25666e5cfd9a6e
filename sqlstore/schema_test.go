package sqlstore_test

import (
	"database/sql"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/remotetest"
)

func replicasStartTogether(t *testing.T, d database) {
	var replicas errgroup.Group
	for range 8 {
		db := d.connect(t)
		replicas.Go(func() error {
			store, err := d.newStore(t.Context(), db)
			if err != nil {
				return err
			}
			return store.Close()
		})
	}
	require.NoError(t, replicas.Wait())
	assert.Equal(t, []int{1}, column[int](t, d.connect(t), `SELECT version FROM planlimit_schema`))
}

func unknownVersion(t *testing.T, d database) {
	require.NoError(t, d.open(t).Close())
	db := d.connect(t)
	exec(t, db, `UPDATE planlimit_schema SET version = 3`)
	_, err := d.newStore(t.Context(), db)
	assert.ErrorContains(t, err, "format 3")
}

// The files hold the tables and the sample as format 1 wrote them, with their
// times for pruning put off to 2090. They must never change.
func readsFormat1(t *testing.T, d database) {
	db := d.withFixtures(t, "format1_tables_"+d.driver(), "format1_rows")
	remotetest.CheckSample(t, d.openOn(t, db), 1)
	assert.Equal(t, []string{"1 2"}, column[string](t, db, `SELECT version || ' ' || format FROM planlimit_schema`))
	assert.Equal(t, []int{130}, column[int](t, db, `
		SELECT used FROM planlimit_usage WHERE period_end = '2090-02-01 00:00:00' AND label = '' AND granted = 0 AND included IS NULL`))
}

// withFixtures runs files from testdata.
func (d database) withFixtures(t *testing.T, names ...string) *sql.DB {
	db := d.connect(t)
	for _, name := range names {
		script, err := os.ReadFile("testdata/" + name + ".sql")
		require.NoError(t, err)
		exec(t, db, string(script))
	}
	return db
}

func readsWhatItWrites(t *testing.T, d database) {
	store := d.open(t)
	remotetest.WriteSample(t, store)
	remotetest.CheckSample(t, store, 2)
}

func viewShowsPeriods(t *testing.T, d database) {
	remotetest.WriteSample(t, d.open(t))
	db := d.connect(t)
	const line = `
		SELECT limiter || '|' || account || '|' || limit_name || '|' || key_digest || '|' ||
			period_start || '|' || period_end || '|' || used || '|' || overage
		FROM planlimit_usage `
	const january = "api|acme {é}|month||2090-01-01 00:00:00|2090-02-01 00:00:00|130|30"
	assert.Equal(t, []string{
		"api|acme {é}|day|01000000000000000000000000000001|2090-02-01 00:00:00|2090-02-02 00:00:00|1|0",
		"api|acme {é}|day|02000000000000000000000000000002|2090-02-01 00:00:00|2090-02-02 00:00:00|2|0",
		"api|acme {é}|day|03000000000000000000000000000003|2090-02-01 00:00:00|2090-02-02 00:00:00|3|0",
		"api|acme {é}|day|04000000000000000000000000000004|2090-02-01 00:00:00|2090-02-02 00:00:00|4|0",
		"api|acme {é}|month||2090-02-01 00:00:00|2090-03-01 00:00:00|80|0",
		january,
	}, column[string](t, db, line+`ORDER BY used`))
	assert.Equal(t, []string{january}, column[string](t, db, line+`WHERE limit_name = 'month' AND period_end = '2090-02-01 00:00:00'`))
}

func prunes(t *testing.T, d database) {
	db := d.connect(t)
	store := d.openOn(t, db)
	s := remotetest.NewService(t, store, planlimit.PerHour(1).PerKey(), planlimit.PerMonth(10))
	for i := range 6 {
		require.Equal(t, http.StatusOK, s.Status("acme."+strconv.Itoa(i)))
	}
	remotetest.WriteSample(t, store)
	require.NoError(t, store.Close())

	const rows = `SELECT account || part || state FROM planlimit_state ORDER BY 1`
	live := column[string](t, db, rows)
	now := int(time.Now().Unix())
	for _, expires := range column[int](t, db, `SELECT expires FROM planlimit_state WHERE account = 'acme' AND part <> ''`) {
		assert.InDelta(t, now+3600, expires, 90, "a key's row lasts as long as its log")
	}
	exec(t, db, `
		WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1200)
		INSERT INTO planlimit_state SELECT '', 'idle' || i, '', '-', 60 FROM n`)

	d.open(t)
	remotetest.Await(t, "pruning", func() bool { return len(column[string](t, db, rows)) <= len(live) })
	assert.Equal(t, live, column[string](t, db, rows))
}

func storesNoKey(t *testing.T, d database) {
	s := remotetest.NewService(t, d.open(t), planlimit.PerHour(1).PerKey(), planlimit.PerMonth(1).PerKey())
	require.Equal(t, http.StatusOK, s.Status("acme.MARKER"))
	stored := strings.Join(column[string](t, d.connect(t), `SELECT limiter || account || part || state FROM planlimit_state`), "\n")
	assert.Contains(t, stored, "acmek:")
	assert.NotContains(t, stored, "MARKER")
}
