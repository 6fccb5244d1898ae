// Fetch gets a URL through steady, and shows each attempt on standard error.
//
//	go run ./examples/fetch URL            # to standard output
//	go run ./examples/fetch -o FILE URL    # to a file, with a progress bar
//
// It is the same as "steady fetch", and its code is in internal/fetch.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/steady/steady/internal/fetch"
	"github.com/steady/steady/internal/fetch/terminal"
)

func main() {
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: fetch [-o FILE] [-timeout DURATION] URL")
		flag.PrintDefaults()
	}
	file := flag.String("o", "", "save to this `file`, in place of standard output")
	timeout := flag.Duration("timeout", 30*time.Second, "how long the server may be silent before another attempt")
	flag.Parse()
	if flag.NArg() != 1 || *timeout <= 0 {
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := fetch.Get(ctx, flag.Arg(0), fetch.Options{File: *file, Timeout: *timeout, Stdout: os.Stdout, Stderr: os.Stderr})
	if err != nil {
		fmt.Fprintln(os.Stderr, "fetch:", terminal.Line(err.Error()))
		os.Exit(1)
	}
}
