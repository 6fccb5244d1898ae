package main

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/steady/steady/outbox"
)

// A filter's fields are pointers, so that an empty value, as from an unset shell variable, is an
// error and does not match everything.
type filter struct {
	Status    *string        `enum:"pending,processing,failed" placeholder:"STATUS" help:"Only pending, processing or failed entries."`
	Host      *string        `help:"Only those for this host, with its port if their URLs have one."`
	Label     *string        `help:"Only those with this label."`
	OlderThan *time.Duration `placeholder:"DURATION" help:"Only those stored longer ago than this, such as 72h."`
}

func (f *filter) query() (url.Values, error) {
	q := url.Values{}
	for name, value := range map[string]*string{"status": f.Status, "host": f.Host, "label": f.Label} {
		if value != nil && *value == "" {
			return nil, usagef("--%s is empty", name)
		} else if value != nil {
			q.Set(name, *value)
		}
	}
	if f.OlderThan != nil {
		if *f.OlderThan <= 0 {
			return nil, usagef("--older-than must be positive")
		}
		q.Set("before", time.Now().Add(-*f.OlderThan).UTC().Format(time.RFC3339Nano))
	}
	return q, nil
}

func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

func age(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return fmt.Sprintf("%s (%v ago)", timestamp(t), max(0, time.Since(t)).Round(time.Second))
}

func (e *entry) request() string {
	if e.URL == "" {
		return e.Host + " (sealed)"
	}
	return e.Method + " " + e.URL
}

type outboxStats struct{ store }

func (cmd *outboxStats) Run(ctx context.Context, c *console) error {
	box, err := cmd.open(ctx, c, outbox.ReadOnly)
	if err != nil {
		return err
	}
	defer box.close()
	s, err := box.stats(ctx)
	if err != nil {
		return err
	}
	return c.result(s,
		[]string{"STATUS", "ENTRIES", "OLDEST"},
		[]string{"failed", strconv.Itoa(s.Failed), age(s.OldestFailed)},
		[]string{"pending", strconv.Itoa(s.Pending), age(s.Oldest)},
		[]string{"processing", strconv.Itoa(s.Processing)})
}

type outboxList struct {
	store
	filter
	Limit uint `default:"100" help:"The most entries to print. 0 prints all."`
}

const pageSize = 1000

// Run prints each page as it comes, so that a million entries need no more memory than a thousand.
func (cmd *outboxList) Run(ctx context.Context, c *console) error {
	q, err := cmd.query()
	if err != nil {
		return err
	}
	box, err := cmd.open(ctx, c, outbox.ReadOnly)
	if err != nil {
		return err
	}
	defer box.close()

	for printed, cursor := uint(0), ""; ; {
		size := uint(pageSize)
		if cmd.Limit > 0 {
			size = min(size, cmd.Limit-printed)
		}
		var page entryPage
		if err := box.get(ctx, with(q, "view", "outbox", "size", fmt.Sprint(size), "cursor", cursor), &page); err != nil {
			return err
		}
		if err := printEntries(c, page.Entries, printed == 0); err != nil {
			return err
		}
		printed, cursor = printed+uint(len(page.Entries)), page.Next
		switch {
		case printed == 0:
			c.note("No entry matches.")
			return nil
		case cursor == "":
			return nil
		case cmd.Limit > 0 && printed >= cmd.Limit:
			c.note("More entries match. --limit=0 prints all.")
			return nil
		}
	}
}

func printEntries(c *console, entries []entry, first bool) error {
	if c.json {
		for _, e := range entries {
			if err := writeJSON(c.out, e); err != nil {
				return err
			}
		}
		return nil
	}
	var rows [][]string
	if first && len(entries) > 0 {
		rows = append(rows, []string{"ID", "STATUS", "ATTEMPTS", "STORED", "LABEL", "REQUEST", "REASON"})
	}
	for _, e := range entries {
		rows = append(rows, []string{e.ID, e.Status, strconv.Itoa(e.Attempts), timestamp(e.CreatedAt), cmp.Or(e.Label, "-"), e.request(), cmp.Or(e.Reason, "-")})
	}
	return c.table(rows)
}

type outboxShow struct {
	store
	ID string `arg:"" help:"The entry's ID, as list prints it."`
}

func (cmd *outboxShow) Run(ctx context.Context, c *console) error {
	box, err := cmd.open(ctx, c, outbox.ReadOnly)
	if err != nil {
		return err
	}
	defer box.close()
	var e entry
	if err := box.get(ctx, with(nil, "view", "entry", "id", cmd.ID), &e); err != nil {
		return err
	}

	var rows [][]string
	for _, row := range [][]string{
		{"ID", e.ID}, {"Status", e.Status}, {"Reason", e.Reason}, {"Request", e.request()}, {"Label", e.Label},
		{"Group", e.Group}, {"Behind", e.Behind}, {"Key", e.Key}, {"Attempts", strconv.Itoa(e.Attempts)},
		{"Stored", timestamp(e.CreatedAt)}, {"Due", timestamp(e.NextAttempt)}, {"Failed", timestamp(e.FailedAt)}, {"Expires", timestamp(e.Expires)},
	} {
		if row[1] != "" {
			rows = append(rows, row)
		}
	}
	if len(e.History) > 0 {
		rows = append(rows, nil, []string{"FAILED ATTEMPT", "TOOK", "REASON", "RESPONSE"})
	}
	for _, a := range e.History {
		rows = append(rows, []string{timestamp(a.At), fmt.Sprintf("%.3fs", a.Took), a.Reason, cmp.Or(a.Excerpt, "-")})
	}
	return c.result(e, rows...)
}
