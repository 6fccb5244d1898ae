package pgoutbox_test

import (
	"context"
	"log"
	"net/http"
	"os"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/steady/steady/outbox/pgoutbox"
)

func ExampleOutbox_EnqueueTx() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	box, err := pgoutbox.Open(ctx, pool, pgoutbox.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()

	// The order and its webhook commit together. Whichever process calls Run sends it.
	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `INSERT INTO orders (id) VALUES (42)`); err != nil {
			return err
		}
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://example.com/hook", strings.NewReader(`{"order": 42}`))
		if err != nil {
			return err
		}
		_, err = box.EnqueueTx(tx, req)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}
