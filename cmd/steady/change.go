package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/steady/steady/outbox"
)

// A selection is the entries to change: some by ID, or all that match.
type selection struct {
	store
	IDs []string `arg:"" optional:"" name:"id" help:"The entries, unless the flags select them."`
	filter
	All bool `help:"Every entry, pending ones too."`
	Yes bool `short:"y" help:"Do not ask."`
}

// An action is what is done to a selection.
type action struct {
	name, verb, done string
	final            bool // it cannot be undone, so many entries need a yes even with no terminal
}

type outboxReplay struct{ selection }

func (cmd *outboxReplay) Run(ctx context.Context, c *console) error {
	return cmd.apply(ctx, c, action{name: "replay", verb: "Replay", done: "Replayed"})
}

type outboxDelete struct{ selection }

func (cmd *outboxDelete) Run(ctx context.Context, c *console) error {
	return cmd.apply(ctx, c, action{name: "delete", verb: "Delete", done: "Deleted", final: true})
}

func (s *selection) apply(ctx context.Context, c *console, a action) error {
	q, err := s.query()
	switch byFlags := s.All || len(q) > 0; {
	case err != nil:
		return err
	case byFlags && len(s.IDs) > 0:
		return usagef("give IDs, or flags that select entries, but not both")
	case !byFlags && len(s.IDs) == 0:
		return usagef("say which entries to %s: give IDs, --status, --host, --label, --older-than or --all", a.name)
	}
	box, err := s.open(ctx, c, outbox.Manage)
	if err != nil {
		return err
	}
	defer box.close()

	var n int
	if len(s.IDs) > 0 {
		n, err = s.applyByID(ctx, c, box, a)
	} else {
		n, err = s.applyToMatches(ctx, c, box, a, q)
	}
	if err != nil && n == 0 {
		return err
	}
	return errors.Join(err, c.result(changed{n}, []string{a.done + " " + plural(n, "entry", "entries") + "."}))
}

// applyByID stops at the first entry that cannot be changed.
func (s *selection) applyByID(ctx context.Context, c *console, box *client, a action) (int, error) {
	if len(s.IDs) > 1 {
		if err := s.ask(ctx, c, a, len(s.IDs)); err != nil {
			return 0, err
		}
	}
	for i, id := range s.IDs {
		if _, err := box.change(ctx, with(nil, "action", a.name, "id", id)); err != nil {
			return i, fmt.Errorf("entry %s: %w", hideSecrets(id), err)
		}
	}
	return len(s.IDs), nil
}

func (s *selection) applyToMatches(ctx context.Context, c *console, box *client, a action, q url.Values) (int, error) {
	var match struct {
		Count  int    `json:"count"`
		Before string `json:"before"`
	}
	if err := box.get(ctx, with(q, "view", "count"), &match); err != nil || match.Count == 0 {
		return 0, err
	}
	summary := plural(match.Count, "entry matches", "entries match")
	if !q.Has("status") {
		summary += ", of any status"
	}
	c.note("%s.", summary)

	if err := s.ask(ctx, c, a, match.Count); err != nil {
		return 0, err
	}
	q = with(q, "action", a.name+"-all", "before", match.Before)
	if a.final && !s.Yes {
		q.Set("at_most", strconv.Itoa(match.Count))
	}
	return box.change(ctx, q)
}

// ask returns nil if n entries may be changed.
func (s *selection) ask(ctx context.Context, c *console, a action, n int) error {
	nothing := "nothing was " + strings.ToLower(a.done)
	switch {
	case s.Yes:
	case c.interactive():
		if !c.confirm(ctx, a.verb+" "+plural(n, "entry", "entries")+"?") {
			return exitError{errors.New(nothing), exitRefused}
		}
	case a.final:
		return exitError{errors.New(nothing + ": there is no terminal to ask on, so pass --yes"), exitRefused}
	}
	return nil
}
