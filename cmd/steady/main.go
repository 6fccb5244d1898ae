// Steady checks and explains policy files, looks into an outbox and steers it, and fetches a URL.
// Run "steady --help", or see docs/cli.md.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/alecthomas/kong"
)

type commandLine struct {
	JSON bool `help:"Print JSON."`

	Policy struct {
		Check   policyCheck   `cmd:"" help:"Check a policy file, and warn of settings that look mistaken."`
		Explain policyExplain `cmd:"" help:"Show the policy of a request, and where each value comes from."`
	} `cmd:"" help:"Read a policy file."`

	Outbox struct {
		Stats  outboxStats  `cmd:"" help:"Count the entries by status."`
		List   outboxList   `cmd:"" help:"List the entries that match, oldest first."`
		Show   outboxShow   `cmd:"" help:"Show an entry and its failed attempts."`
		Replay outboxReplay `cmd:"" help:"Make entries due now, under the same idempotency keys."`
		Delete outboxDelete `cmd:"" help:"Delete entries for good."`
	} `cmd:"" help:"Look into an outbox, and replay or delete its entries."`

	Fetch fetchCommand `cmd:"" help:"Get a URL with retries and resuming, and show each attempt."`
}

const description = `Policy files, outboxes and downloads, for the steady HTTP transport.

Exit codes: 0 done; 1 failed; 2 bad usage; 3 no such entry; 4 the outbox cannot be opened or reached; 5 the change was refused or not confirmed.`

// The exit codes.
const (
	exitFailed = iota + 1
	exitUsage
	exitNotFound
	exitUnavailable
	exitRefused
)

// An exitError has an exit code other than exitFailed.
type exitError struct {
	error
	code int
}

func (e exitError) Unwrap() error { return e.error }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	c := &console{in: os.Stdin, out: os.Stdout, err: os.Stderr}
	if err := run(ctx, c, os.Args[1:]); err != nil {
		c.report(err)
		exit := exitError{code: exitFailed}
		errors.As(err, &exit)
		os.Exit(exit.code)
	}
}

func run(ctx context.Context, c *console, args []string) error {
	if len(args) == 0 {
		args = []string{"--help"}
	}
	var line commandLine
	parser := kong.Must(&line, kong.Name("steady"), kong.Description(description),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 100}), kong.BindFor(ctx))
	command, err := parser.Parse(args)
	if err != nil {
		c.json = slices.Contains(args, "--json")
		return usagef("%s (see steady --help)", hideSecrets(err.Error()))
	}
	c.json = line.JSON
	return command.Run(c)
}
