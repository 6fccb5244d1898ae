//go:build unix

package main_test

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/outbox"
	"github.com/steady/steady/steadytest"
)

// onTerminal runs the program on a terminal. If answer is not nil, it types its result at the question.
func onTerminal(t *testing.T, answer func() string, args ...string) (screen string, code int) {
	cmd := env{}.command(args...)
	tty, err := pty.Start(cmd)
	require.NoError(t, err)
	defer tty.Close()
	shown := bufio.NewReader(tty)
	if answer != nil {
		screen, err = shown.ReadString(']')
		require.NoError(t, err, screen)
		_, err = tty.WriteString(answer())
		require.NoError(t, err)
	}
	rest, _ := io.ReadAll(shown) // on Linux its end is an error
	_ = cmd.Wait()               // the exit code tells
	screen += string(rest)
	assertHarmless(t, screen)
	return screen, cmd.ProcessState.ExitCode()
}

func TestChangingManyAsksFirst(t *testing.T) {
	store := stockedFile(t, nil)
	typing := func(s string) func() string { return func() string { return s } }
	for _, action := range []string{"delete", "replay"} {
		for _, no := range []string{"\n", "n\n", "\x03", "\x04"} {
			screen, code := onTerminal(t, typing(no), "outbox", action, store[0], "--status=failed")
			assert.Contains(t, screen, " 3 entries? [y/N]")
			assert.Equal(t, 5, code, screen)
		}
	}
	assert.Equal(t, "1 2 3", store.ids(t, "--status=failed"))

	screen, code := onTerminal(t, typing("y\n"), "outbox", "delete", store[0], "--status=failed")
	assert.Contains(t, screen, "Deleted 3 entries.")
	assert.Zero(t, code)
	assert.Equal(t, "4", store.ids(t))
}

func TestAYesIsForTheCountThatWasShown(t *testing.T) {
	box := openFile(t, filepath.Join(t.TempDir(), "outbox.db"), nil)
	stock(t, box)
	enqueue(t, box, "http://a.example/late", outbox.Options{})
	screen, code := onTerminal(t, func() string {
		require.NoError(t, box.Drain(t.Context()))
		return "y\n"
	}, "outbox", "delete", servePage(t, box, true, nil), "--status=failed")
	assert.Contains(t, screen, "4 entries match now, not 3")
	assert.Equal(t, 5, code)
}

func TestFetch(t *testing.T) {
	server := steadytest.NewServer(t, steadytest.Status(503), steadytest.Respond(200, "hello"))
	r := run(t, "fetch", server.URL+"/?token=SECRET")
	assert.Equal(t, "hello", r.succeeds(t))
	assert.Regexp(t, `attempt 1 .*503.*\n  retrying in .*\nattempt 2 .*200 OK`, r.stderr)

	file := filepath.Join(t.TempDir(), "saved")
	r = run(t, "fetch", "--json", "-o", file, server.URL)
	assert.Empty(t, r.succeeds(t))
	assert.Equal(t, float64(200), decodeLines[map[string]any](t, r.stderr)[0]["status"])
	saved, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Equal(t, "hello", string(saved))

	run(t, "fetch", steadytest.NewServer(t, steadytest.Status(404)).URL).fails(t, 1, "404 Not Found")
	run(t, "fetch", "files.example").fails(t, 1, "must begin with http")
}

func TestFetchSparesATerminalButNotAPipe(t *testing.T) {
	server := steadytest.NewServer(t, steadytest.Respond(200, controls))
	screen, code := onTerminal(t, nil, "fetch", server.URL)
	assert.True(t, strings.HasSuffix(screen, `\x1b[2J\u009b2J\u202e`), screen)
	assert.Zero(t, code)

	piped, err := env{}.command("fetch", server.URL).Output()
	require.NoError(t, err)
	assert.Equal(t, controls, string(piped))
}

func TestTheNullDeviceIsNoTerminal(t *testing.T) {
	store := stockedFile(t, nil)
	require.NoError(t, env{}.command("outbox", "replay", store[0], "--status=failed").Run())
	assert.Empty(t, store.ids(t, "--status=failed"))
}
