package main

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/steady/steady/outbox"
)

// fileEnv names the outbox's file, and makes the program a worker.
const fileEnv = "OUTBOX_EXAMPLE_FILE"

// work enqueues the orders for each URL, and then delivers until it is killed.
func work(path string, urls []string) error {
	box, err := outbox.Open(path, outbox.Config{OnOutcome: report})
	if err != nil {
		return err
	}
	defer box.Close()

	for _, url := range urls {
		for n := 1; n <= orders; n++ {
			req, err := http.NewRequest(http.MethodPost, url, strings.NewReader(fmt.Sprintf(`{"order": %d}`, n)))
			if err != nil {
				return err
			}
			req.Header.Set("Idempotency-Key", fmt.Sprint("order-", n))
			entry, err := box.Enqueue(req)
			if err != nil {
				return err
			}
			fmt.Println(entry.Key, "is on disk")
		}
	}
	return box.Run(context.Background())
}

func report(_ context.Context, o outbox.Outcome) {
	if o.Delivered {
		fmt.Println(o.Entry.Key, "was delivered at attempt", o.Entry.Attempts)
	} else {
		fmt.Printf("%s is %s: %s\n", o.Entry.Key, o.Entry.Status, o.Entry.Reason)
	}
}
