package outbox_test

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/steady/steady/outbox"
	"github.com/steady/steady/outbox/internal/conformance"
)

func edit(t *testing.T, path string, f func(*bbolt.Tx) error) {
	db, err := bbolt.Open(path, 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, db.Update(f))
	require.NoError(t, db.Close())
}

func TestFileIsPrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no file modes")
	}
	halfMade := newPath(t)
	edit(t, halfMade, func(*bbolt.Tx) error { return nil })
	for _, path := range []string{newPath(t), writeFile(t, nil), halfMade} {
		enqueue(t, open(t, path, outbox.Config{}), "http://api.test", "x")
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o600), info.Mode())
	}
}

func TestFileInUse(t *testing.T) {
	path := newPath(t)
	first := open(t, path, outbox.Config{})
	_, err := outbox.Open(path, outbox.Config{})
	assert.ErrorIs(t, err, outbox.ErrLocked)
	assert.ErrorContains(t, err, path)
	enqueue(t, first, "http://api.test", "x")
}

func TestRefusedFileIsUntouched(t *testing.T) {
	good := readFile(t, "testdata/format1.db")
	foreign, newer := newPath(t), writeFile(t, good)
	edit(t, foreign, func(tx *bbolt.Tx) error {
		_, err := tx.CreateBucket([]byte("users"))
		return err
	})
	edit(t, newer, func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("steady-outbox")).Put([]byte("format"), []byte("3"))
	})
	for _, c := range []struct{ path, want string }{
		{writeFile(t, []byte("hello")), "not an outbox file"},
		{writeFile(t, bytes.Repeat([]byte("text\n"), 20_000)), "not an outbox file"},
		{foreign, "not an outbox file"},
		{newer, "format 3, newer than the 2"},
		{writeFile(t, good[:100]), "damaged"},
		{writeFile(t, good[:5000]), "damaged"},
		{writeFile(t, good[:8192]), "cut short"},
		{writeFile(t, good[:20_000]), "cut short"},
		{writeFile(t, append(good[:8192:8192], make([]byte, len(good))...)), "damaged"},
	} {
		before := readFile(t, c.path)
		for range 2 { // the first leaves no lock
			_, err := outbox.Open(c.path, outbox.Config{})
			assert.ErrorContains(t, err, c.want)
		}
		assert.Equal(t, before, readFile(t, c.path))
	}
	_, err := outbox.Open(filepath.Join(newPath(t), "below"), outbox.Config{})
	assert.ErrorIs(t, err, os.ErrNotExist)
}

// Whichever page is lost, the result is an error or a smaller outbox, and never a panic.
func TestLostPage(t *testing.T) {
	good := readFile(t, "testdata/format1.db")
	client := conformance.Redirect(conformance.NewServer(t))
	var faults int
	for at := 8192; at < len(good); at += 4096 {
		content := bytes.Clone(good)
		clear(content[at : at+4096])
		box, err := outbox.Open(writeFile(t, content), outbox.Config{Client: client})
		if err == nil {
			err = box.Drain(t.Context())
			require.NoError(t, box.Close())
		}
		if err != nil && strings.Contains(err.Error(), "damaged") {
			faults++
		}
	}
	assert.Positive(t, faults)
}

// losePage returns a copy of a file without the first page that has text on it.
func losePage(t *testing.T, path, text string) string {
	content := readFile(t, path)
	at := bytes.Index(content, []byte(text)) / 4096 * 4096
	clear(content[at : at+4096])
	return writeFile(t, content)
}

func TestLostRequestPageStopsNoOtherEntry(t *testing.T) {
	s, path := conformance.NewServer(t), newPath(t)
	box := open(t, path, outbox.Config{})
	victim := enqueue(t, box, s.URL, strings.Repeat("victim", 10_000))
	enqueue(t, box, s.URL, "bystander")
	require.NoError(t, box.Close())

	box = open(t, losePage(t, path, "victim"), outbox.Config{})
	require.NoError(t, box.Drain(t.Context()))
	assert.Len(t, s.Hits(), 1)
	e, err := box.Get(t.Context(), victim.ID)
	require.NoError(t, err)
	assert.Equal(t, outbox.Failed, e.Status)
}

func TestDamagedEntry(t *testing.T) {
	flip := func(at int) func([]byte) []byte {
		return func(b []byte) []byte {
			b[(at+len(b))%len(b)] ^= 1
			return b
		}
	}
	for name, c := range map[string]struct {
		bucket string
		damage func([]byte) []byte
		keys   [][]byte
	}{
		"state":       {"state", flip(1), nil},
		"lane":        {"requests", flip(4), nil},
		"body":        {"requests", flip(-5), nil},
		"sealed body": {"requests", flip(-20), [][]byte{make([]byte, 32)}},
		"emptied":     {"requests", func([]byte) []byte { return nil }, nil},
	} {
		for _, deleteFirst := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				s, path, cfg := conformance.NewServer(t), newPath(t), outbox.Config{SealKeys: c.keys, Concurrency: 1}
				box := open(t, path, cfg)
				victim := enqueue(t, box, s.URL, "victim", "Idempotency-Key", "k")
				enqueue(t, box, s.URL, "bystander")
				require.NoError(t, box.Close())
				edit(t, path, func(tx *bbolt.Tx) error {
					b, id := tx.Bucket([]byte(c.bucket)), binary.BigEndian.AppendUint64(nil, 1)
					return b.Put(id, c.damage(bytes.Clone(b.Get(id))))
				})

				box = open(t, path, cfg)
				if !deleteFirst {
					require.NoError(t, box.Drain(t.Context()))
					failed := conformance.List(t, box, outbox.Failed)
					require.Len(t, failed, 1)
					assert.Contains(t, failed[0].Reason, "damaged")
				}
				require.NoError(t, box.Delete(t.Context(), victim.ID))
				enqueue(t, box, s.URL, "again", "Idempotency-Key", "k")
				require.NoError(t, box.Drain(t.Context()))
				require.Len(t, s.Hits(), 2)
				assert.Equal(t, "bystander", s.Hits()[0].Body)
				assert.Empty(t, conformance.List(t, box, 0))
			})
		}
	}
}

// A damaged entry no longer says which keys point to it.
func TestDamagedEntryLeavesNoTrace(t *testing.T) {
	for _, bucket := range []string{"state", "requests"} {
		s, path, ctx := conformance.NewServer(t), newPath(t), t.Context()
		box := open(t, path, outbox.Config{})
		for _, body := range []string{"victim", "behind"} {
			_, err := box.EnqueueWith(conformance.Post(s.URL, body), outbox.Options{Group: "g", Label: "acme", Expires: time.Now().Add(time.Hour)})
			require.NoError(t, err)
		}
		require.NoError(t, box.Close())
		require.NoError(t, open(t, path, outbox.Config{}).Close()) // which indexes them
		edit(t, path, func(tx *bbolt.Tx) error {
			return tx.Bucket([]byte(bucket)).Put(binary.BigEndian.AppendUint64(nil, 1), []byte("junk"))
		})

		box = open(t, path, outbox.Config{})
		require.NoError(t, box.Drain(ctx))
		assert.Empty(t, s.Hits(), "it holds up its group")
		stats, err := box.Stats(ctx)
		require.NoError(t, err)
		assert.Equal(t, []int{1, 1}, []int{stats.Pending, stats.Failed})
		require.NoError(t, box.Delete(ctx, "1"))
		require.NoError(t, box.Drain(ctx))
		assert.Equal(t, []string{"behind"}, s.Bodies())
		require.NoError(t, box.Close())
		edit(t, path, func(tx *bbolt.Tx) error {
			for _, name := range []string{"due", "groups", "expiry", "search"} {
				assert.Zero(t, tx.Bucket([]byte(name)).Stats().KeyN, name)
			}
			return nil
		})
	}
}

// With this many free pages only Close saves their list. Without it Open would read every page.
func TestLostRequestPageInASparseFile(t *testing.T) {
	path := newPath(t)
	box := open(t, path, outbox.Config{MaxBodyBytes: 32 << 20})
	enqueue(t, box, "http://api.test", strings.Repeat("victim", 10_000))
	big := enqueue(t, box, "http://api.test", strings.Repeat("x", 17<<20))
	require.NoError(t, box.Delete(t.Context(), big.ID))
	for range 2 {
		enqueue(t, box, "http://api.test", "bystander")
	}
	crashed := writeFile(t, readFile(t, path))
	require.NoError(t, box.Close())
	assert.Len(t, conformance.List(t, open(t, crashed, outbox.Config{}), outbox.Pending), 3)
	assert.Len(t, conformance.List(t, open(t, losePage(t, path, "victim"), outbox.Config{}), outbox.Pending), 2)
}

func TestSpaceIsReused(t *testing.T) {
	path, body := newPath(t), strings.Repeat("x", 17<<20)
	var sizes []int64
	for range 3 {
		box := open(t, path, outbox.Config{MaxBodyBytes: 32 << 20})
		big := enqueue(t, box, "http://api.test", body)
		require.NoError(t, box.Delete(t.Context(), big.ID))
		for range 2 {
			enqueue(t, box, "http://api.test", "small")
		}
		require.NoError(t, box.Close())
		info, err := os.Stat(path)
		require.NoError(t, err)
		sizes = append(sizes, info.Size())
	}
	assert.Less(t, sizes[2], sizes[0]+2*int64(len(body)), "each body took new space")
	assert.Len(t, conformance.List(t, open(t, path, outbox.Config{}), 0), 6)
}
