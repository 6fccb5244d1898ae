//go:build unix

package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.etcd.io/bbolt"

	"github.com/steady/steady/outbox"
)

// fixtureEntries is how many the fixtures of format 1 hold. The backlog is copies of their second.
const fixtureEntries = 4

func measureUpgrade(dir string, pool *pgxpool.Pool) {
	file, postgres := engines(dir, pool)
	for _, e := range chosen(file, postgres) {
		if e.name == file.name {
			oldFile(filepath.Join(dir, "old.db"))
		} else {
			oldSchema(pool)
		}
		var box *outbox.Outbox
		start := time.Now()
		heap := peakHeap(func() { box = e.open("old") })
		row(fmt.Sprintf("%s, peak heap while %d entries are upgraded", e.name, *backlog),
			"in "+time.Since(start).Round(time.Second).String(), fmt.Sprintf("%.1f MiB", heap), "under 64 MiB", heap < 64)
		if n := must(box.Count(context.Background(), outbox.Filter{Host: "api.test"})); n != *backlog-1 { // one has another host
			log.Panic(n, " entries were found")
		}
		check(box.Close())
	}
}

func oldFile(path string) {
	check(os.WriteFile(path, must(os.ReadFile("../../outbox/testdata/format1.db")), 0o600))
	db := must(bbolt.Open(path, 0o600, nil))
	defer db.Close()
	second := binary.BigEndian.AppendUint64(nil, 2)
	for left := *backlog - fixtureEntries; left > 0; {
		check(db.Update(func(tx *bbolt.Tx) error {
			state, requests, due := tx.Bucket([]byte("state")), tx.Bucket([]byte("requests")), tx.Bucket([]byte("due"))
			c := due.Cursor()
			place, _ := c.First()
			for !bytes.HasSuffix(place, second) {
				place, _ = c.Next()
			}
			for i := 0; i < 10_000 && left > 0; i, left = i+1, left-1 {
				id := binary.BigEndian.AppendUint64(nil, must(tx.Bucket([]byte("steady-outbox")).NextSequence()))
				check(state.Put(id, state.Get(second)))
				check(requests.Put(id, requests.Get(second)))
				check(due.Put(append(bytes.Clone(place[:len(place)-len(id)]), id...), nil))
			}
			return nil
		}))
	}
}

func oldSchema(pool *pgxpool.Pool) {
	var sql string
	for _, name := range []string{"format1-schema.sql", "format1.sql"} {
		sql += string(must(os.ReadFile("../../outbox/pgoutbox/testdata/" + name)))
	}
	sql = strings.NewReplacer("steady_outbox.", "old.", "SCHEMA steady_outbox", "SCHEMA old").Replace(sql)
	must(pool.Exec(context.Background(), sql+fmt.Sprintf(`INSERT INTO old.river_job (args, kind, state, metadata, scheduled_at)
		SELECT args, kind, state, metadata, scheduled_at FROM old.river_job, generate_series(1, %d) WHERE id = 2`, *backlog-fixtureEntries)))
}
