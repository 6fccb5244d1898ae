package browsertest

import (
	"bufio"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/admin"
	"github.com/steady/steady/outbox"
	"github.com/steady/steady/steadytest"
)

var warmup = flag.Duration("warmup", 0, "let the example run this long first, for screenshots")

// startExample runs examples/admin, and returns the address that it prints and its further output.
func startExample(t *testing.T) (string, *bufio.Scanner) {
	program := filepath.Join(t.TempDir(), "example")
	out, err := exec.Command("go", "build", "-C", "../..", "-o", program, "./examples/admin").CombinedOutput()
	require.NoError(t, err, "%s", out)

	cmd := exec.Command(program)
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		assert.NoError(t, cmd.Process.Signal(os.Interrupt))
		assert.NoError(t, cmd.Wait())
	})
	lines := bufio.NewScanner(stdout)
	require.True(t, lines.Scan())
	url := strings.TrimPrefix(lines.Text(), "Open ")
	require.True(t, lines.Scan())
	return url, lines
}

func TestANewcomerFindsTheOutageAndReplaysAWebhook(t *testing.T) {
	url, output := startExample(t)
	time.Sleep(*warmup)
	b := newBrowser(t)

	b.open(url)
	assert.Contains(t, b.text("h1"), "1 host down")
	assert.Regexp(t, `(?s)^down\s+http://payments.example.*HTTP 503 Service Unavailable`, b.text("tbody tr"))
	b.inspect("hosts")

	b.click("payments.example")
	assert.Contains(t, b.text(".events"), "An attempt failed: HTTP 503 Service Unavailable.")
	assert.Regexp(t, `Retry.Attempts\s+3\s+Hosts: payments.example`, b.text(".policy"))
	assert.Positive(t, evaluate[float64](b, `document.querySelector(".plot .failed").getBoundingClientRect().height`))
	b.inspect("host")

	b.click("Outbox")
	assert.Equal(t, "3 requests have failed", b.text("h1"))
	b.inspect("outbox")

	b.click("hooks.acme.example/orders")
	assert.Regexp(t, `(?s)HTTP 503.*deployment in progress.*HTTP 401.*unknown signing key`, b.text(".events"))
	b.inspect("entry")

	b.click("Replay")
	b.await("delivered")
	require.True(t, output.Scan())
	assert.Equal(t, "hooks.acme.example/orders accepted a webhook.", output.Text())
	b.inspect("delivered")

	b.click("Back to the outbox")
	assert.Equal(t, "2 requests have failed", b.text("h1"))
	b.click("Replay all that match")
	assert.Equal(t, "Replay 2 entries?", b.text("h1"))
	b.inspect("count")
	b.click("Replay 2 entries")
	assert.Equal(t, "Replayed 2 entries.", b.text(".notice"))
	assert.Empty(t, b.complaints())
}

const markup = `"><img src=x id=injected>&amp; #?`

// servePage has an entry that failed for each label, behind a proxy's path that the page never sees.
func servePage(t *testing.T, labels ...string) (string, *outbox.Outbox) {
	server := steadytest.NewServer(t, steadytest.Respond(400, "</pre>"+markup+strings.Repeat("w", 500)))
	transport := &steady.Transport{Base: server.Transport()}
	require.NoError(t, transport.Configure(steady.Config{Partition: func(*http.Request) string { return markup }}))
	box, err := outbox.Open(filepath.Join(t.TempDir(), "outbox.db"), outbox.Config{Client: &http.Client{Transport: transport}, ExcerptBytes: 1000})
	require.NoError(t, err)
	t.Cleanup(func() { box.Close() })
	page, err := admin.New(admin.Config{Transport: transport, Outbox: box, AllowChanges: true})
	require.NoError(t, err)

	for _, label := range labels {
		req, _ := http.NewRequest(http.MethodPost, "http://"+strings.Repeat("h", 60)+".example/"+strings.Repeat("p", 200), nil)
		_, err := box.EnqueueWith(req, outbox.Options{Label: label})
		require.NoError(t, err)
	}
	require.NoError(t, box.Drain(t.Context()))
	front := httptest.NewServer(http.StripPrefix("/ops/a b", page))
	t.Cleanup(front.Close)
	return front.URL + "/ops/a%20b", box
}

func remaining(t *testing.T, box *outbox.Outbox) int {
	n, err := box.Count(t.Context(), outbox.Filter{})
	require.NoError(t, err)
	return n
}

func TestOthersWordsStayTextThroughASearchAndADeletion(t *testing.T) {
	url, box := servePage(t, markup, markup, markup, strings.Repeat("w", 256))
	b := newBrowser(t)
	showsAsText := func(name string) {
		assert.Contains(t, b.text("main"), markup, name)
		assert.Zero(t, evaluate[int](b, `document.images.length`), name)
		b.inspect("long-" + name)
	}

	b.open(url)
	showsAsText("hosts")
	b.click("hhh.example")
	showsAsText("host")
	b.click("Outbox")
	showsAsText("outbox")
	b.click("/ppp")
	showsAsText("entry")

	b.click("Delete…")
	assert.Equal(t, 4, remaining(t, box))
	b.click("Delete entry")
	assert.Equal(t, "Deleted 1 entry.", b.text(".notice"))

	b.do(chromedp.SendKeys(chromedp.CSS("[name=label]"), markup))
	b.click("Search")
	b.click("Delete all that match")
	assert.Equal(t, "Delete 2 entries?", b.text("h1"))
	showsAsText("count")
	assert.Equal(t, 3, remaining(t, box))
	b.click("Delete 2 entries")
	assert.Equal(t, "Deleted 2 entries.", b.text(".notice"))
	assert.Equal(t, 1, remaining(t, box))
	assert.Empty(t, b.complaints())
}

func TestAFormOnAnotherOriginChangesNothing(t *testing.T) {
	url, box := servePage(t, "acme")
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><form method="post" action="%s?action=delete-all"><button>Go</button></form>`, url)
	}))
	defer other.Close()
	b := newBrowser(t)

	b.open(other.URL)
	assert.Equal(t, http.StatusForbidden, b.load(chromedp.Click(control("Go"))))
	assert.Equal(t, 1, remaining(t, box))
}
