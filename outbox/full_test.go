//go:build linux || darwin

package outbox_test

import (
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/outbox"
	"github.com/steady/steady/outbox/internal/conformance"
)

// A limit on the size of files stands in for a full disk. It binds a whole process, so the test runs in its own.
func TestFullDisk(t *testing.T) {
	if os.Getenv("OUTBOX_TEST_FULL") == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^TestFullDisk$")
		cmd.Env = append(os.Environ(), "OUTBOX_TEST_FULL=1")
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return
	}
	s, path := conformance.NewServer(t), newPath(t)
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 8 << 10, Max: 1 << 20}))
	_, err := outbox.Open(path, outbox.Config{})
	require.ErrorIs(t, err, syscall.EFBIG, "what it leaves must not stop the next Open")

	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: 1 << 20}))
	box := open(t, path, outbox.Config{})
	// Make room first. After a large write has failed, bbolt grows the file by as much, sparsely,
	// which a disk allows and the limit does not.
	room := enqueue(t, box, s.URL, strings.Repeat("x", 200_000))
	require.NoError(t, box.Delete(t.Context(), room.ID))

	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			_, err := box.Enqueue(conformance.Post(s.URL, strings.Repeat("x", 2<<20)))
			assert.ErrorContains(t, err, syscall.EFBIG.Error())
			assert.ErrorContains(t, err, path)
		})
		wg.Go(func() {
			_, err := box.Enqueue(conformance.Post(s.URL, "small"))
			assert.NoError(t, err, "it shared a commit with one that did not fit")
		})
	}
	wg.Wait()
	acked := 8
	for ; acked < 1000; acked++ {
		if _, err := box.Enqueue(conformance.Post(s.URL, strings.Repeat("x", 10_000))); err != nil {
			break
		}
	}
	require.Less(t, acked, 1000)
	require.NoError(t, box.Close())

	box = open(t, path, outbox.Config{})
	require.NoError(t, box.Drain(t.Context()))
	assert.Len(t, s.Hits(), acked)
	enqueue(t, box, s.URL, strings.Repeat("x", 10_000))
}
