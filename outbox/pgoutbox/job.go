package pgoutbox

import (
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/steady/steady/outbox"
	"github.com/steady/steady/outbox/internal/record"
)

// args is the part of a job that never changes. With progress, it is format 1.
// Key and Request are base64, because jsonb holds neither NUL nor bytes that are not UTF-8.
type args struct {
	Format  int    `json:"format"`
	Lane    string `json:"lane"`
	Key     []byte `json:"key" river:"unique"`
	Request []byte `json:"request"`
}

// Kind implements river.JobArgs.
func (args) Kind() string { return "steady_outbox" }

func newArgs(r record.Record) args {
	return args{Format: record.Format, Lane: r.Lane, Key: []byte(r.Key), Request: r.Payload}
}

func (a args) record() record.Record {
	return record.Record{Lane: a.Lane, Key: string(a.Key), Payload: a.Request}
}

// uniqueKey holds a caller's key for as long as its entry is stored.
// River's default would free the key of a job that has failed.
var uniqueKey = river.UniqueOpts{ByArgs: true, ByState: []rivertype.JobState{
	rivertype.JobStateAvailable, rivertype.JobStatePending, rivertype.JobStateRunning, rivertype.JobStateScheduled,
	rivertype.JobStateRetryable, rivertype.JobStateDiscarded, rivertype.JobStateCancelled,
}}

// progress is kept in a job's metadata. River's own count is no use: it counts crashes as attempts.
type progress struct {
	Attempts   int    `json:"attempts"`
	Unanswered bool   `json:"unanswered"`
	Reason     string `json:"reason"`
	// Claim names whoever is sending a pending job, which is theirs until its scheduled_at.
	Claim string `json:"claim"`
}

// A job is a row of river_job.
type job struct {
	id                     int64
	status                 outbox.Status
	createdAt, scheduledAt time.Time
	finalizedAt            *time.Time
	args                   args
	progress               progress
	damaged                bool
}

const (
	// statusSQL is the outbox.Status of a row, or zero if someone has marked it completed.
	statusSQL = `CASE
		WHEN state = 'completed' THEN 0
		WHEN state IN ('discarded', 'cancelled') THEN 3
		WHEN state = 'running' OR metadata->>'claim' <> '' AND scheduled_at > now() THEN 2
		ELSE 1 END`
	// rowSQL is what scanJob reads, but for the args.
	rowSQL = `id, ` + statusSQL + `, created_at, scheduled_at, finalized_at, metadata`
	// headSQL is what scanJob reads, without the request.
	headSQL = rowSQL + `, CASE jsonb_typeof(args) WHEN 'object' THEN args - 'request' ELSE args END`
)

func scanJob(row pgx.CollectableRow) (j job, err error) {
	var metadata, encodedArgs []byte
	err = row.Scan(&j.id, &j.status, &j.createdAt, &j.scheduledAt, &j.finalizedAt, &metadata, &encodedArgs)
	j.decodeProgress(metadata)
	j.decodeArgs(encodedArgs)
	return j, err
}

// fromRiver leaves the args, which may be large, to the caller.
func fromRiver(row *rivertype.JobRow) job {
	j := job{id: row.ID, status: outbox.Pending, createdAt: row.CreatedAt, scheduledAt: row.ScheduledAt, finalizedAt: row.FinalizedAt}
	j.decodeProgress(row.Metadata)
	if row.FinalizedAt != nil {
		j.status = outbox.Failed
	} else if row.State == rivertype.JobStateRunning || j.progress.Claim != "" {
		j.status = outbox.Processing
	}
	return j
}

func (j *job) decodeProgress(metadata []byte) {
	_ = json.Unmarshal(metadata, &j.progress) // at worst the count starts again
}

func (j *job) decodeArgs(encoded []byte) args {
	j.damaged = json.Unmarshal(encoded, &j.args) != nil
	return j.args
}

// readable returns why this release cannot send j, if it cannot.
func (j *job) readable() error {
	switch {
	case j.args.Format > record.Format:
		return record.ErrNewer
	case j.damaged || j.args.Format != record.Format:
		return record.ErrDamaged
	}
	return nil
}

func (p progress) encode() string {
	b, _ := json.Marshal(p) // its fields cannot fail
	return string(b)
}
