package fetch

import (
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/steadytest"
)

const target = "http://files.example.com/big?token=SECRET"

var content = strings.Repeat("0123456789", 10_000)

func version(etag string) http.Handler {
	return steadytest.Header("ETag", etag, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	}))
}

func serving(t *testing.T, steps ...http.Handler) http.RoundTripper {
	return steadytest.Options{InMemory: true}.NewServer(t, steps...).Transport()
}

func filesIn(t *testing.T, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	files := map[string]string{}
	for _, e := range entries {
		data, err := os.ReadFile(filepath.Join(dir, e.Name()))
		require.NoError(t, err)
		files[e.Name()] = string(data)
	}
	return files
}

func TestShowsEachAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stdout, stderr strings.Builder
		base := serving(t, steadytest.Reset(), steadytest.Status(503), steadytest.Respond(200, "hello"))
		require.NoError(t, Get(t.Context(), target, Options{Base: base, Stdout: &stdout, Stderr: &stderr}))
		assert.Equal(t, "hello", stdout.String())
		assert.Regexp(t, `attempt 1 .*reset.*\n  retrying in .*\nattempt 2 .*503.*\n  retrying in .*\nattempt 3 .*200 OK`, stderr.String())
	})
}

func TestSavesADownloadThatWasCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stderr strings.Builder
		dir, base := t.TempDir(), serving(t, steadytest.Times(2, steadytest.CutBody(30_000, version(`"1"`))), version(`"1"`))
		require.NoError(t, Get(t.Context(), target, Options{Base: base, File: filepath.Join(dir, "big"), Stderr: &stderr}))
		assert.Equal(t, map[string]string{"big": content}, filesIn(t, dir))
		assert.Equal(t, 2, strings.Count(stderr.String(), "resuming"))
		assert.Regexp(t, `\[=+\] 100% +97.7 KiB of 97.7 KiB\n$`, stderr.String())
	})
}

func TestFailureLeavesTheOldFile(t *testing.T) {
	for want, steps := range map[string][]http.Handler{
		"404 Not Found":     {steadytest.Status(404)},
		"reset":             {steadytest.Reset()},
		"unexpected EOF":    {steadytest.CutBody(30_000, version(`"1"`)), version(`"2"`)},
		"deadline exceeded": {steadytest.StallBody(30_000, time.Hour, version(`"1"`))},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			dir := t.TempDir()
			require.NoError(t, os.WriteFile(filepath.Join(dir, "big"), []byte("old"), 0o600))
			err := Get(ctx, target, Options{Base: serving(t, steps...), File: filepath.Join(dir, "big"), Stderr: io.Discard})
			require.ErrorContains(t, err, want)
			assert.NotContains(t, err.Error(), "SECRET")
			assert.Equal(t, map[string]string{"big": "old"}, filesIn(t, dir))
		})
	}
}

func TestRefusesToReplaceWhatIsNotAFile(t *testing.T) {
	assert.ErrorContains(t, save(t.TempDir(), strings.NewReader(content)), "not a regular file")
}

func TestTimeoutEndsASilentAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stdout strings.Builder
		base := serving(t, steadytest.Hang(), steadytest.Respond(200, "hello"))
		require.NoError(t, Get(t.Context(), target, Options{Base: base, Timeout: time.Second, Stdout: &stdout, Stderr: io.Discard}))
		assert.Equal(t, "hello", stdout.String())
	})
}

func TestAPrivateFileStaysPrivate(t *testing.T) {
	name := filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(name, nil, 0o600))
	before, err := os.Stat(name)
	require.NoError(t, err)
	require.NoError(t, save(name, strings.NewReader(content)))
	after, err := os.Stat(name)
	require.NoError(t, err)
	assert.Equal(t, before.Mode(), after.Mode())
}

func TestAURLThatCannotBeReadIsNotQuoted(t *testing.T) {
	base := serving(t, steadytest.Header("Location", "http://files.example.com:x/?sig=SECRET", steadytest.Status(302)))
	for url, want := range map[string]string{target: "Location", "http://ann:SECRET/x@files.example.com/": "cannot be read"} {
		err := Get(t.Context(), url, Options{Base: base, Stderr: io.Discard})
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "SECRET")
	}
}
