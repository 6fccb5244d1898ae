package outbox_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/steady/steady/outbox"
	"github.com/steady/steady/outbox/internal/conformance"
)

func fixture(t *testing.T, name string) string { return writeFile(t, readFile(t, "testdata/"+name)) }

func TestFormat1(t *testing.T) {
	conformance.Format1(t, engine, fixture(t, "format1.db"))
	conformance.Format1Killed(t, engine, fixture(t, "format1-killed.db"))
}

func TestFormat2(t *testing.T) { conformance.Format2(t, engine, fixture(t, "format2.db")) }

func TestLimitedAccessLeavesFormat1(t *testing.T) {
	path, ctx := fixture(t, "format1.db"), t.Context()
	box := open(t, path, outbox.Config{Access: outbox.ReadOnly})
	stats, err := box.Stats(ctx)
	require.NoError(t, err)
	assert.Equal(t, []int{3, 1}, []int{stats.Pending, stats.Failed})
	require.NoError(t, box.Close())
	assert.Equal(t, readFile(t, "testdata/format1.db"), readFile(t, path))

	box = open(t, path, outbox.Config{Access: outbox.Manage})
	n, err := box.ReplayAll(ctx, outbox.Filter{Host: "api.test"})
	require.NoError(t, err)
	assert.Equal(t, 3, n)
	require.NoError(t, box.Delete(ctx, "4"))
	assert.Len(t, conformance.List(t, box, outbox.Pending), 3)
	require.NoError(t, box.Close())
	edit(t, path, func(tx *bbolt.Tx) error {
		assert.Equal(t, "1", string(tx.Bucket([]byte("steady-outbox")).Get([]byte("format"))))
		assert.Nil(t, tx.Bucket([]byte("search")))
		return nil
	})
}

func TestKillDuringUpgrade(t *testing.T) {
	const copies = 40_000
	path := fixture(t, "format1.db")
	edit(t, path, func(tx *bbolt.Tx) (err error) {
		second := binary.BigEndian.AppendUint64(nil, 2)
		state, requests, due := tx.Bucket([]byte("state")), tx.Bucket([]byte("requests")), tx.Bucket([]byte("due"))
		var place []byte
		_ = due.ForEach(func(k, _ []byte) error {
			if before, ok := bytes.CutSuffix(k, second); ok {
				place = bytes.Clone(before)
			}
			return nil
		})
		for range copies {
			n, _ := tx.Bucket([]byte("steady-outbox")).NextSequence()
			id := binary.BigEndian.AppendUint64(nil, n)
			err = errors.Join(err, state.Put(id, state.Get(second)), requests.Put(id, requests.Get(second)),
				due.Put(append(bytes.Clone(place), id...), nil))
		}
		return err
	})
	conformance.KillDuringUpgrade(t, engine, path, copies, func() int64 {
		info, err := os.Stat(path)
		require.NoError(t, err)
		return info.ModTime().UnixNano()
	})
}
