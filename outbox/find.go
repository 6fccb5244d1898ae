package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/steady/steady/outbox/driver"
)

const (
	batchSize       = 256 // entries that are read or changed at once
	defaultPageSize = 100
	maxPageSize     = 1000
)

// A Filter matches the entries that match each of its fields that is not zero.
type Filter struct {
	Status Status
	Host   string // as Entry.Host has it, port included, in any case
	Label  string

	CreatedAfter, CreatedBefore time.Time

	FailedBefore time.Time // only with the Status Failed
}

func (f Filter) forStore() (driver.Filter, error) {
	if f.Status < 0 || f.Status > Failed {
		return driver.Filter{}, fmt.Errorf("outbox: cannot look for %v", f.Status)
	}
	if !f.FailedBefore.IsZero() && f.Status != Failed {
		return driver.Filter{}, errors.New("outbox: FailedBefore needs the Status Failed")
	}
	if !isText(f.Host) || !isText(f.Label) {
		return driver.Filter{}, errors.New("outbox: the host and the label to look for must be UTF-8, without NUL")
	}
	return driver.Filter{
		Status: driver.Status(f.Status), Host: strings.ToLower(f.Host), Label: f.Label,
		CreatedAfter: f.CreatedAfter, CreatedBefore: f.CreatedBefore, FailedBefore: f.FailedBefore,
	}, nil
}

// A Page is part of the entries that match a filter.
type Page struct {
	Entries []Entry
	Next    string // the cursor of the next page; empty for the last
}

// Stats counts the entries by status.
type Stats struct {
	Pending, Processing, Failed int

	// The earliest CreatedAt of the entries that have not failed, and of those that have; zero for none.
	Oldest, OldestFailed time.Time
}

// Stats takes no longer for many entries than for few.
func (o *Outbox) Stats(ctx context.Context) (Stats, error) {
	if err := o.ready(ctx, ReadOnly); err != nil {
		return Stats{}, err
	}
	stats, err := o.store.Stats(ctx)
	return Stats(stats), err
}

// Get returns an entry, or [ErrNotFound] once it is delivered or deleted.
func (o *Outbox) Get(ctx context.Context, id string) (Entry, error) {
	e, err := o.get(ctx, id)
	if err != nil {
		return Entry{}, err
	}
	return o.describe(ctx, e), nil
}

// History returns an entry's failed attempts, oldest first: the first one and the last nine.
// Replay keeps them.
func (o *Outbox) History(ctx context.Context, id string) ([]Attempt, error) {
	e, err := o.get(ctx, id)
	var history []Attempt
	for _, a := range e.History {
		history = append(history, Attempt{
			At: a.At.Local(), Duration: a.Duration, StatusCode: a.StatusCode, Reason: a.Reason, Excerpt: o.codec.Excerpt(e, a),
		})
	}
	return history, err
}

func (o *Outbox) get(ctx context.Context, id string) (driver.Entry, error) {
	n, err := o.parseID(ctx, id, ReadOnly)
	if err != nil {
		return driver.Entry{}, err
	}
	return o.store.Get(ctx, n)
}

func (o *Outbox) parseID(ctx context.Context, id string, needs Access) (int64, error) {
	if err := o.ready(ctx, needs); err != nil {
		return 0, err
	}
	n, err := strconv.ParseInt(id, 10, 64)
	if err != nil {
		return 0, ErrNotFound
	}
	return n, nil
}

// Find returns a page of the entries that match f, oldest first. The cursor is empty for the first
// page, and then a Page.Next. The size is at most 1,000, and zero means 100.
func (o *Outbox) Find(ctx context.Context, f Filter, cursor string, size int) (Page, error) {
	filter, filterErr := f.forStore()
	after, cursorErr := parseCursor(cursor)
	if err := cmp.Or(o.ready(ctx, ReadOnly), filterErr, cursorErr); err != nil {
		return Page{}, err
	}
	if size = cmp.Or(size, defaultPageSize); size < 0 || size > maxPageSize {
		return Page{}, fmt.Errorf("outbox: the size of a page is %d, and must be from 1 to %d", size, maxPageSize)
	}
	found, err := o.store.Find(ctx, filter, after, size+1)
	if err != nil {
		return Page{}, err
	}
	var page Page
	if len(found) > size {
		found = found[:size]
		page.Next = fmt.Sprintf("%d.%d", found[size-1].CreatedAt.UnixMicro(), found[size-1].ID)
	}
	for _, e := range found {
		page.Entries = append(page.Entries, o.describe(ctx, e))
	}
	return page, nil
}

func parseCursor(cursor string) (driver.Position, error) {
	if cursor == "" {
		return driver.Position{}, nil
	}
	created, id, _ := strings.Cut(cursor, ".")
	micros, createdErr := strconv.ParseUint(created, 10, 58) // up to the year 11000
	n, idErr := strconv.ParseInt(id, 10, 64)
	if createdErr != nil || idErr != nil {
		return driver.Position{}, errors.New("outbox: the cursor is not one that Find gave")
	}
	return driver.Position{CreatedAt: time.UnixMicro(int64(micros)), ID: n}, nil
}

// List yields the entries that have the given status, oldest first, or all of them for
// status zero. The body of the loop may call any method. An error ends the sequence.
func (o *Outbox) List(ctx context.Context, status Status) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for cursor := ""; ; {
			page, err := o.Find(ctx, Filter{Status: status}, cursor, batchSize)
			if err != nil {
				yield(Entry{}, err)
				return
			}
			for _, e := range page.Entries {
				if !yield(e, nil) {
					return
				}
			}
			if cursor = page.Next; cursor == "" {
				return
			}
		}
	}
}

// Count returns how many entries match f. Unless f has only a status, its time grows with that number.
func (o *Outbox) Count(ctx context.Context, f Filter) (int, error) {
	filter, err := f.forStore()
	if err := cmp.Or(o.ready(ctx, ReadOnly), err); err != nil {
		return 0, err
	}
	if f != (Filter{Status: f.Status}) {
		return o.store.Count(ctx, filter)
	}
	s, err := o.store.Stats(ctx)
	return [...]int{s.Pending + s.Processing + s.Failed, s.Pending, s.Processing, s.Failed}[f.Status], err
}
