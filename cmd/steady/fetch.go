package main

import (
	"context"
	"time"

	"github.com/steady/steady/internal/fetch"
)

type fetchCommand struct {
	URL     string        `arg:"" help:"What to get."`
	Output  string        `short:"o" placeholder:"FILE" help:"Save to this file, with a progress bar, in place of standard output."`
	Timeout time.Duration `default:"30s" help:"How long the server may be silent before another attempt."`
}

func (f *fetchCommand) Run(ctx context.Context, c *console) error {
	if f.Timeout <= 0 {
		return usagef("--timeout must be positive")
	}
	return fetch.Get(ctx, f.URL, fetch.Options{File: f.Output, Timeout: f.Timeout, JSON: c.json, Stdout: c.out, Stderr: c.err})
}
