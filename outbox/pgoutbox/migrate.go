package pgoutbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/steady/steady/outbox/internal/record"
)

// migrate runs no DDL on a schema that is up to date, so a role without that right can open it.
func (s *store) migrate(ctx context.Context) error {
	// River's migrations take no lock, and cannot share a transaction. The connection that holds
	// ours leaves the pool, which may have only one, and closing it unlocks.
	pooled, err := s.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	conn := pooled.Hijack()
	defer conn.Close(context.WithoutCancel(ctx))
	if _, err := conn.Exec(ctx, `SELECT pg_advisory_lock(hashtextextended('steady outbox ' || $1, 0))`, s.schema); err != nil {
		return err
	}

	var hasSchema, hasFormat, hasRiver, hasIndex bool
	err = conn.QueryRow(ctx, s.sql(`SELECT to_regnamespace('{schema}') IS NOT NULL,
		to_regclass('{schema}.outbox_format') IS NOT NULL, to_regclass('{schema}.river_job') IS NOT NULL,
		to_regclass('{schema}.outbox_lanes') IS NOT NULL`)).Scan(&hasSchema, &hasFormat, &hasRiver, &hasIndex)
	if err != nil {
		return err
	}
	if hasRiver && !hasFormat {
		return errors.New("it holds another program's River tables; give the outbox a schema of its own")
	}
	if !hasSchema {
		if _, err := conn.Exec(ctx, s.sql(`CREATE SCHEMA {schema}`)); err != nil {
			return err
		}
	}
	if err := s.checkFormat(ctx, conn, hasFormat); err != nil {
		return err
	}

	migrator, err := rivermigrate.New(riverpgxv5.New(s.pool), &rivermigrate.Config{Schema: s.schema, Logger: s.logger})
	if err != nil {
		return err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil || hasIndex {
		return err
	}
	_, err = conn.Exec(ctx, s.sql(`CREATE INDEX outbox_lanes ON {schema}.river_job ((`+laneSQL+`), scheduled_at) WHERE `+waitingSQL))
	return err
}

func (s *store) checkFormat(ctx context.Context, conn *pgx.Conn, exists bool) error {
	if !exists {
		_, err := conn.Exec(ctx, s.sql(fmt.Sprintf(`CREATE TABLE {schema}.outbox_format AS SELECT %d AS version`, record.Format)))
		return err
	}
	var format int
	if err := conn.QueryRow(ctx, s.sql(`SELECT version FROM {schema}.outbox_format`)).Scan(&format); err != nil {
		return err
	}
	if format > record.Format {
		return fmt.Errorf("it has format %d, newer than the %d that this release reads", format, record.Format)
	}
	return nil
}
