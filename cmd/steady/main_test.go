//go:build unix

package main_test

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/internal/pgtest"
)

var (
	program string // built as users build it
	cluster *pgtest.Cluster
)

func TestMain(m *testing.M) {
	if err := setUpAndRun(m); err != nil {
		log.Fatal(err)
	}
}

func setUpAndRun(m *testing.M) error {
	dir, err := os.MkdirTemp("", "steady-cli")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	program = filepath.Join(dir, "steady")
	if out, err := exec.Command("go", "build", "-o", program, ".").CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	if cluster, err = pgtest.Start(); err != nil {
		return err
	}
	m.Run()
	return cluster.Stop()
}

type result struct {
	stdout, stderr string
	code           int
}

// env is the whole environment of a run.
type env []string

func (e env) command(args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = append([]string{}, e...)
	return cmd
}

func (e env) run(t *testing.T, args ...string) result {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := e.command(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		require.NoError(t, err)
	}
	r := result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
	assertHarmless(t, r.stdout+r.stderr)
	return r
}

// controls would clear the screen, and turn the line round.
const controls = "\x1b[2J\u009b2J\u202e"

// assertHarmless holds for every run. Each secret in these tests has SECRET in it.
func assertHarmless(t *testing.T, output string) {
	t.Helper()
	assert.NotContains(t, output, "SECRET")
	assert.False(t, strings.ContainsAny(output, "\x1b\u009b\u202e"), "%q", output)
}

func run(t *testing.T, args ...string) result {
	t.Helper()
	return env{}.run(t, args...)
}

func (r result) succeeds(t *testing.T) string {
	t.Helper()
	require.Zero(t, r.code, r.stderr)
	return r.stdout
}

func (r result) fails(t *testing.T, code int, message string) {
	t.Helper()
	assert.Equal(t, code, r.code, r.stderr)
	assert.Contains(t, r.stderr, message)
}

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestHelp(t *testing.T) {
	assert.Contains(t, run(t).succeeds(t), "Exit codes")
	assert.Contains(t, run(t, "outbox", "list", "--help").succeeds(t), "STEADY_SEAL_KEYS")
}

func TestBadUsage(t *testing.T) {
	for args, message := range map[string]string{
		"nope":                                  "unexpected argument",
		"outbox":                                "expected one of",
		"outbox list f --status dead":           "must be one of",
		"outbox list f --older-than=-1h":        "positive",
		"outbox list f --schema s":              "only for a postgres",
		"outbox list mysql://u:SECRET@db/x":     "must be a file",
		"outbox list env:UNSET":                 "variable that is set",
		"outbox list postgres://u:SECRET@:x/":   "cannot be used",
		"outbox list http://u:SECRET@:x/":       "cannot be read",
		"outbox list f postgres://u:SECRET@db/": "unexpected argument",
		"outbox delete f":                       "say which entries",
		"outbox delete f 1 --all":               "not both",
		"outbox delete f --label= --yes":        "--label is empty",
		"policy explain f GET api.example":      "whole URL",
		"fetch u --timeout 0s":                  "positive",
		"fetch u http://x/?key=SECRET":          "unexpected argument",
	} {
		t.Run(args, func(t *testing.T) { run(t, strings.Fields(args)...).fails(t, 2, message) })
	}
}

func TestBadUsageAsJSON(t *testing.T) {
	run(t, "outbox", "list", "f", "--status=dead", "--json").fails(t, 2, `{"error":"--status must be one of`)
}
