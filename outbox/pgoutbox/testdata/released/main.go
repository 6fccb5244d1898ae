// This program is built inside a copy of the release that stored format 1, and plays its part in the tests.
//
//	released SCHEMA DATABASE_URL SERVER_URL
//
// It delivers, and enqueues each line of its input as the body of a request to the server.
// It prints each line that Enqueue acknowledges, and stops when its input ends.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/steady/steady"
	"github.com/steady/steady/outbox/pgoutbox"
)

func main() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	cfg := pgoutbox.Config{Schema: os.Args[1]}
	cfg.Retry = steady.Retry{Attempts: 1000, BaseDelay: 5 * time.Millisecond, MaxDelay: 100 * time.Millisecond}
	box, err := pgoutbox.Open(ctx, pool, cfg)
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(box.Run(ctx)) }()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		req, _ := http.NewRequest(http.MethodPost, os.Args[3], strings.NewReader(lines.Text()))
		req.Header.Set("Idempotency-Key", lines.Text())
		if _, err := box.Enqueue(req); err != nil {
			log.Fatal(err)
		}
		fmt.Println(lines.Text())
	}
}
