//go:build unix

package pgoutbox_test

import (
	"bufio"
	"fmt"
	"net/http/httptest"
	"os"
	osexec "os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/outbox"
	"github.com/steady/steady/outbox/internal/conformance"
	"github.com/steady/steady/outbox/pgoutbox"
)

// load runs fixtures in a schema, and returns its place.
func load(t *testing.T, schema string, fixtures ...string) string {
	for _, name := range fixtures {
		sql, err := os.ReadFile(filepath.Join("testdata", name))
		require.NoError(t, err)
		exec(t, schema, strings.NewReplacer("steady_outbox.", "%s.", `"steady_outbox".`, "%s.", "SCHEMA steady_outbox", "SCHEMA %s").Replace(string(sql)))
	}
	return place(schema)
}

func TestFormat1(t *testing.T) {
	conformance.Format1(t, engine, load(t, newSchema(), "format1-schema.sql", "format1.sql"))
	conformance.Format1Killed(t, engine, load(t, newSchema(), "format1-schema.sql", "format1-killed.sql"))
}

func TestFormat2(t *testing.T) { conformance.Format2(t, engine, load(t, newSchema(), "format2.sql")) }

func TestFormat1NeedsFullAccess(t *testing.T) {
	schema := newSchema()
	load(t, schema, "format1-schema.sql", "format1.sql")
	for _, access := range []outbox.Access{outbox.ReadOnly, outbox.Manage} {
		_, err := engine.Open(place(schema), outbox.Config{Access: access})
		assert.ErrorIs(t, err, outbox.ErrOldFormat)
	}
	assert.Equal(t, 1, query[int](t, schema, `SELECT version FROM %s.outbox_format`))
}

func TestFormat1DamageIsKept(t *testing.T) {
	schema := newSchema()
	load(t, schema, "format1-schema.sql", "format1.sql")
	exec(t, schema, `UPDATE %s.river_job SET state = 'available', finalized_at = NULL, scheduled_at = now(),
		metadata = '{"attempts": "many"}', args = CASE id
		WHEN 1 THEN args || '{"request": "AA=A"}' WHEN 2 THEN args || '{"request": 7, "key": "?"}' WHEN 4 THEN '"scalar"'
		ELSE args || '{"request": "A===", "lane": "api.test"}' END`)
	box := open(t, schema, outbox.Config{})
	require.NoError(t, box.Drain(t.Context()))
	failed := conformance.List(t, box.Outbox, outbox.Failed)
	require.Len(t, failed, 4)
	for _, e := range failed {
		assert.Contains(t, e.Reason, "damaged")
	}
	assert.Equal(t, `"scalar"`, query[string](t, schema, `SELECT convert_from(request, 'UTF8') FROM %s.outbox_entries WHERE id = 4`))
}

// An old producer cannot see that a key has moved, and the old table can be dropped while workers run.
func TestFormat1WrittenAfterTheUpgrade(t *testing.T) {
	schema, s := newSchema(), conformance.NewServer(t)
	load(t, schema, "format1-schema.sql", "format1.sql")
	exec(t, schema, `CREATE TABLE %s.again AS SELECT * FROM %s.river_job WHERE id = 4; UPDATE %s.again SET id = 6;
		DELETE FROM %s.river_job WHERE id = 5`)
	box := open(t, schema, outbox.Config{Client: conformance.Redirect(s)})
	exec(t, schema, `INSERT INTO %s.river_job SELECT * FROM %s.again`)
	require.NoError(t, box.Drain(t.Context()))
	require.Len(t, s.Hits(), 2)
	assert.Equal(t, s.Hits()[0], s.Hits()[1])
	exec(t, schema, `DROP TABLE %s.river_job`)
	assert.Greater(t, len(enqueue(t, box, s.URL, "x").ID), 9, "new ids leave room for the old producers'")
	require.NoError(t, box.Drain(t.Context()))
}

func TestKillDuringUpgrade(t *testing.T) {
	t.Parallel()
	const copies = 20_000
	schema := newSchema()
	load(t, schema, "format1-schema.sql", "format1.sql")
	exec(t, schema, fmt.Sprintf(`INSERT INTO %%s.river_job (args, kind, state, metadata, created_at, scheduled_at)
		SELECT args, kind, state, metadata, created_at, scheduled_at FROM %%s.river_job, generate_series(1, %d) WHERE id = 2`, copies))
	conformance.KillDuringUpgrade(t, engine, place(schema), copies, func() int64 {
		return query[int64](t, schema, `SELECT count(*) FROM %s.river_job`)
	})
	assert.Zero(t, query[int](t, schema, `SELECT count(*) FROM %s.river_job`))
}

// released is the commit that stored format 1.
const released = "d2213b65455231a915545a969d0db8dcd32284a9"

// buildReleased builds testdata/released against the code of that commit.
func buildReleased(t *testing.T) string {
	if osexec.Command("git", "cat-file", "-e", released).Run() != nil {
		t.Skip("the released code is in the repository's history, which this copy lacks")
	}
	dir := t.TempDir()
	out, err := osexec.Command("sh", "-ec", `git -C ../.. archive "$0" | tar -x -C "$1"
		cp -R testdata/released "$1/outbox/pgoutbox/"
		go -C "$1/outbox/pgoutbox" build -trimpath -o "$1/program" ./released`, released, dir).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return filepath.Join(dir, "program")
}

func TestOldWorkerStillRunning(t *testing.T) {
	t.Parallel()
	program, schema, ledger := buildReleased(t), newSchema(), conformance.NewLedger()
	server := httptest.NewServer(ledger)
	defer server.Close()
	old := osexec.CommandContext(t.Context(), program, schema, cluster.URL, server.URL)
	old.Stderr = os.Stderr
	stdin, err := old.StdinPipe()
	require.NoError(t, err)
	stdout, err := old.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, old.Start())

	var (
		box   *pgoutbox.Outbox
		acked []string
		acks  = bufio.NewScanner(stdout)
	)
	for i := range 1200 {
		if i == 300 {
			box = open(t, schema, outbox.Config{Retry: steady.Retry{Attempts: 1000, BaseDelay: 5 * time.Millisecond, MaxDelay: 100 * time.Millisecond}})
			run(t, box)
		}
		fmt.Fprintf(stdin, "old.%d.\n", i)
		require.True(t, acks.Scan(), "the old worker has ended")
		if acked = append(acked, acks.Text()); box != nil {
			acked = append(acked, fmt.Sprintf("new.%d.", i))
			enqueue(t, box, server.URL, acked[len(acked)-1])
		}
	}
	require.NoError(t, old.Process.Kill())
	_ = old.Wait()
	require.Eventually(t, func() bool {
		return query[bool](t, schema, `SELECT NOT EXISTS (SELECT FROM %s.river_job) AND NOT EXISTS (SELECT FROM %s.outbox_entries)`)
	}, 2*conformance.Patience, 100*time.Millisecond)
	ledger.Audit(t, acked)

	out, err := osexec.Command(program, schema, cluster.URL, server.URL).CombinedOutput()
	assert.Error(t, err)
	assert.Contains(t, string(out), "format 2, newer than the 1")
}
