package browsertest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/internal/apt"
)

var screenshots = flag.String("screenshots", "", "save a picture of each view in this `directory`")

// patience bounds a test that waits for something that will never come.
const patience = 5 * time.Minute

// chromium finds the browser on PATH, or installs Debian's.
var chromium = sync.OnceValues(func() (string, error) {
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome", "chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	installErr := apt.Install("chromium fonts-dejavu-core")
	path, err := exec.LookPath("chromium")
	if err != nil {
		return "", fmt.Errorf("put chromium on PATH: %w", errors.Join(err, installErr))
	}
	return path, nil
})

// A browser is one tab, whose steps fail the test.
type browser struct {
	t   *testing.T
	ctx context.Context

	mu      sync.Mutex
	console []string
}

func newBrowser(t *testing.T) *browser {
	path, err := chromium()
	require.NoError(t, err)
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), // it reaches only this machine
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),                             // it does not start as root with one
	)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)

	b := &browser{t: t, ctx: ctx}
	messages := chromedp.Console(ctx)
	go func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			b.mu.Lock()
			b.console = append(b.console, m.Text)
			b.mu.Unlock()
		}
	}()
	b.do(chromedp.EmulateViewport(wide, 600))
	return b
}

// complaints are what the console shows, such as a breach of the Content-Security-Policy.
func (b *browser) complaints() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.console
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, steps...))
}

// load takes a step that leads to another page, and returns its status.
func (b *browser) load(step chromedp.Action[chromedp.Void]) int {
	b.t.Helper()
	resp, err := chromedp.RunResponse(b.ctx, step)
	require.NoError(b.t, err)
	return int(resp.Status)
}

func (b *browser) open(url string) {
	b.t.Helper()
	require.Equal(b.t, 200, b.load(chromedp.Navigate(url)))
}

func control(text string) string {
	return fmt.Sprintf(`(//*[self::a or self::button][contains(normalize-space(), %q)])[1]`, text)
}

// click presses the first link or button that has the text.
func (b *browser) click(text string) {
	b.t.Helper()
	require.Contains(b.t, b.text("body"), text)
	require.Equal(b.t, 200, b.load(chromedp.Click(control(text))))
}

func evaluate[T any](b *browser, format string, args ...any) T {
	b.t.Helper()
	v, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...)))
	require.NoError(b.t, err)
	return v
}

// text is what a reader sees of the first element that matches.
func (b *browser) text(selector string) string {
	b.t.Helper()
	return evaluate[string](b, `document.querySelector(%q).innerText`, selector)
}

// await waits for a page that reloads itself to have the heading.
func (b *browser) await(heading string) {
	b.t.Helper()
	require.EventuallyWithT(b.t, func(c *assert.CollectT) {
		text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](`document.readyState == "complete" ? document.querySelector("h1").innerText : ""`))
		assert.NoError(c, err)
		assert.Contains(c, text, heading)
	}, patience, 50*time.Millisecond)
}

const wide, narrow = 1200, 360

// inspect checks that the page is styled and fits, in each window and colour scheme.
func (b *browser) inspect(name string) {
	b.t.Helper()
	for _, width := range []int64{narrow, wide} {
		backgrounds := map[string]bool{"rgba(0, 0, 0, 0)": true} // that of a page with no style
		for _, scheme := range []string{"dark", "light"} {
			b.do(chromedp.EmulateViewport(width, 600))
			_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
				Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
			})
			require.NoError(b.t, err)
			backgrounds[evaluate[string](b, `getComputedStyle(document.body).backgroundColor`)] = true
			assert.LessOrEqual(b.t, evaluate[int64](b, `document.documentElement.scrollWidth`), width, "%s scrolls sideways", name)
			if *screenshots != "" {
				png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
				require.NoError(b.t, err)
				require.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%d-%s.png", name, width, scheme)), png, 0o644))
			}
		}
		assert.Len(b.t, backgrounds, 3, "%s lacks a colour scheme", name)
	}
}
