package pgoutbox

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/steady/steady/outbox/driver"
)

// format is the version that this release writes. It reads every earlier one.
const format = 2

// idGap is left between the ids of format 1 and the new ones, for producers of the old release that still run.
const idGap = 1_000_000_000

var (
	//go:embed schema.sql
	schemaSQL string
	//go:embed format1.sql
	format1SQL string
)

// open runs no DDL on a schema that is up to date, so a role without that right can open it.
func (s *store) open(ctx context.Context, upgrade bool) error {
	err := pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		found, err := s.survey(ctx, tx)
		switch {
		case err != nil || found.version == format:
			return err
		case upgrade:
			return s.upgrade(ctx, tx)
		case found.version == 0:
			return fmt.Errorf("it holds no outbox: %w", fs.ErrNotExist)
		}
		return driver.ErrOldFormat
	})
	if err == nil && upgrade {
		err = s.adopt(ctx)
	}
	if err == nil {
		err = s.readClock(ctx)
	}
	return err
}

// contents is what a schema holds.
type contents struct {
	exists, hasRiver bool
	version          int // zero for no outbox
}

// survey reads the catalogs themselves, whose caches may be older than a lock that was waited for.
func (s *store) survey(ctx context.Context, db querier) (c contents, err error) {
	var tables []string
	err = db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1::text),
		ARRAY(SELECT relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
			WHERE nspname = $1::text AND relname IN ('outbox_format', 'river_job'))`, s.schema).Scan(&c.exists, &tables)
	if c.hasRiver = slices.Contains(tables, "river_job"); slices.Contains(tables, "outbox_format") {
		err = db.QueryRow(ctx, s.sql(`SELECT version FROM {schema}.outbox_format`)).Scan(&c.version)
	}
	switch {
	case err != nil:
		return c, err
	case c.hasRiver && c.version == 0:
		return c, errors.New("it holds another program's River tables; give the outbox a schema of its own")
	case c.version > format:
		return c, fmt.Errorf("it has format %d, newer than the %d that this release reads", c.version, format)
	}
	return c, nil
}

// upgrade makes the tables. Its lock ends with the transaction, and so is safe through a pooler.
func (s *store) upgrade(ctx context.Context, tx pgx.Tx) error {
	if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtextextended('steady outbox schema ' || $1, 0))`, s.schema); err != nil {
		return err
	}
	found, err := s.survey(ctx, tx)
	if err != nil || found.version == format {
		return err
	}
	ddl, firstID := schemaSQL, int64(1)
	if !found.exists {
		ddl = `CREATE SCHEMA {schema};` + ddl
	}
	if found.hasRiver {
		if err := tx.QueryRow(ctx, s.sql(`SELECT last_value FROM {schema}.river_job_id_seq`)).Scan(&firstID); err != nil {
			return err
		}
	}
	if found.version == 1 {
		firstID += idGap
	}
	_, err = tx.Exec(ctx, s.sql(strings.ReplaceAll(ddl, "{first_id}", strconv.FormatInt(firstID, 10))))
	return err
}

// adopt moves what is in the table of format 1 to that of format 2, a batch to a transaction. It is
// called for as long as the old table exists, since a process of the old release may still write to it.
func (s *store) adopt(ctx context.Context) error {
	var hasRiver bool
	if err := s.pool.QueryRow(ctx, s.sql(`SELECT to_regclass('{schema}.river_job') IS NOT NULL`)).Scan(&hasRiver); err != nil || !hasRiver {
		return err
	}
	for last := int64(0); ; {
		err := s.transact(ctx, func(b *pgx.Batch) {
			b.Queue(s.sql(format1SQL), last).QueryRow(func(row pgx.Row) error { return row.Scan(&last) })
		})
		if err != nil || last == 0 {
			return err
		}
	}
}
