package outbox_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/steady/steady/outbox"
	"github.com/steady/steady/outbox/internal/conformance"
)

var engine = conformance.Engine{
	NewPlace: newPath,
	Open: func(path string, cfg outbox.Config) (conformance.Outbox, error) {
		box, err := outbox.Open(path, cfg)
		return conformance.Outbox{Outbox: box}, err
	},
	Dump:  readFile,
	Lapse: func(*testing.T, string) {},
}

func TestMain(m *testing.M) {
	conformance.BeWorker(engine)
	m.Run()
}

func TestConformance(t *testing.T) { conformance.Run(t, engine) }

func TestKill(t *testing.T) { conformance.Kill(t, engine, newPath(t), 1, nil) }

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "outbox.db") }

func readFile(t *testing.T, path string) []byte {
	b, err := os.ReadFile(path)
	require.NoError(t, err)
	return b
}

func writeFile(t *testing.T, content []byte) string {
	path := newPath(t)
	require.NoError(t, os.WriteFile(path, content, 0o644))
	return path
}

func open(t *testing.T, path string, cfg outbox.Config) *outbox.Outbox {
	t.Helper()
	box, err := outbox.Open(path, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, box.Close()) })
	return box
}

func enqueue(t *testing.T, box *outbox.Outbox, url, body string, headers ...string) outbox.Entry {
	t.Helper()
	e, err := box.Enqueue(conformance.Post(url, body, headers...))
	require.NoError(t, err)
	return e
}
