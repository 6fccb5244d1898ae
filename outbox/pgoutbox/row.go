package pgoutbox

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/steady/steady/outbox/driver"
)

// In these pieces of SQL, e is a row of outbox_entries.
const (
	// statusSQL is a driver.Status. An entry whose lease has lapsed is pending again.
	statusSQL = `CASE WHEN e.status = 'failed' THEN 3 WHEN e.status = 'processing' AND e.next_attempt_at > now() THEN 2 ELSE 1 END`
	// unansweredSQL is for an update that ends a lapsed lease.
	unansweredSQL = `(e.unanswered OR e.status = 'processing')`
	// readySQL is the condition of the index outbox_due.
	readySQL = `e.status <> 'failed' AND NOT e.blocked`
	laneSQL  = `e.host, e.label, e.seal`
)

// entrySQL is what scanEntry reads.
var entrySQL = `e.id, ` + laneSQL + `, e.idempotency_key, e.group_name,
	CASE WHEN length(e.request) <= ` + strconv.Itoa(driver.MaxInline) + ` THEN e.request END, coalesce(length(e.body), 0),
	e.attempts, e.unanswered, e.reason, e.history, ` + statusSQL + `, coalesce(e.lease, 0),
	e.first_attempt_at, e.created_at, e.next_attempt_at, e.failed_at, e.expires_at,
	CASE WHEN e.group_name <> '' THEN (SELECT CASE g.status WHEN 'failed' THEN -g.id ELSE g.id END ` + firstOfGroup("e.group_name") + `) END,
	(SELECT r.reason FROM {schema}.outbox_reasons r WHERE (r.host, r.label, r.seal) = (` + laneSQL + `) AND r.ends_at > now())`

// firstOfGroup ends a query for g, the first entry of a group. With = for BETWEEN, the planner may
// walk the primary key instead.
func firstOfGroup(name string) string {
	return `FROM {schema}.outbox_entries g WHERE g.group_name <> '' AND g.group_name BETWEEN ` + name + ` AND ` + name + `
		ORDER BY g.group_name, g.id LIMIT 1`
}

// sealColumn has the parts of a lane that mean nothing to a reader of the table.
func sealColumn(l driver.Lane) string { return strings.TrimSuffix(l.Seal+"/"+l.Partition, "/") }

// splitSeal mends a lane whose Seal was scanned from that column.
func splitSeal(l *driver.Lane) { l.Seal, l.Partition, _ = strings.Cut(l.Seal, "/") }

func scanEntry(row pgx.CollectableRow) (driver.Entry, error) { return scanEntryAnd(row) }

// scanEntryAnd reads entrySQL, and any columns after it.
func scanEntryAnd(row pgx.CollectableRow, more ...any) (e driver.Entry, err error) {
	var (
		key, history                          []byte
		status                                int
		first, created, next, failed, expires pgtype.Timestamptz
		firstOfGroup                          pgtype.Int8 // negative if that entry has failed
		laneReason                            pgtype.Text
	)
	err = row.Scan(append([]any{
		&e.ID, &e.Lane.Host, &e.Lane.Label, &e.Lane.Seal, &key, &e.Group, &e.Request, &e.BodySize,
		&e.Attempts, &e.Unanswered, &e.Reason, &history, &status, &e.Lease,
		&first, &created, &next, &failed, &expires, &firstOfGroup, &laneReason,
	}, more...)...)
	splitSeal(&e.Lane)
	e.Key, e.Status, e.LaneReason = string(key), driver.Status(status), laneReason.String
	e.FirstAttempt, e.CreatedAt, e.Expires = local(first), local(created), local(expires)
	setTimes(&e, next, failed)
	if id := max(firstOfGroup.Int64, -firstOfGroup.Int64); id != 0 && id < e.ID {
		e.Behind, e.BehindFailed = id, firstOfGroup.Int64 < 0
	}
	if history != nil {
		_ = json.Unmarshal(history, &e.History) // at worst the history starts again
	}
	return e, err
}

func setTimes(e *driver.Entry, next, failed pgtype.Timestamptz) {
	if e.Status == driver.Failed {
		e.NextAttempt, e.FailedAt = time.Time{}, local(failed)
	} else {
		e.NextAttempt, e.FailedAt = local(next), time.Time{}
	}
}

// local gives the zero time for null.
func local(t pgtype.Timestamptz) time.Time {
	if t.Time.IsZero() {
		return time.Time{}
	}
	return t.Time.Local()
}

// nullable gives null for the zero time.
func nullable(t time.Time) pgtype.Timestamptz { return pgtype.Timestamptz{Time: t, Valid: !t.IsZero()} }

func scanDue(row pgx.CollectableRow) (d driver.Due, err error) {
	var at pgtype.Timestamptz // not time.Time, which has no infinity
	err = row.Scan(&d.Lane.Host, &d.Lane.Label, &d.Lane.Seal, &at)
	splitSeal(&d.Lane)
	if d.At = at.Time; at.InfinityModifier == pgtype.Infinity {
		d.At = time.Now().AddDate(100, 0, 0)
	}
	return d, err
}
