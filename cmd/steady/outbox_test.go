//go:build unix

package main_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/admin"
	"github.com/steady/steady/outbox"
	"github.com/steady/steady/steadytest"
)

var times = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+Z( \(\w+ ago\))?|\d+\.\d{3}s`)

// plain drops what differs from run to run: times, and the widths that follow from them.
func plain(text string) string {
	return regexp.MustCompile(` +`).ReplaceAllString(times.ReplaceAllString(text, "T"), " ")
}

func TestReads(t *testing.T) {
	eachStore(t, func(t *testing.T, s store) {
		assert.Equal(t, "STATUS ENTRIES OLDEST\nfailed 3 T\npending 1 T\nprocessing 0\n", plain(s.run(t, "stats").succeeds(t)))
		assert.JSONEq(t, `{"pending": 1, "processing": 0, "failed": 3, "oldest": "T", "oldest_failed": "T"}`, plain(s.run(t, "stats", "--json").succeeds(t)))
		assert.Equal(t, `ID STATUS ATTEMPTS STORED LABEL REQUEST REASON
1 failed 1 T acme POST http://a.example/1 HTTP 400 Bad Request
2 failed 1 T acme POST http://b.example/2 HTTP 400 Bad Request
3 failed 1 T globex\x1b[2J\u009b2J\u202e POST http://b.example/3 HTTP 400 Bad Request
4 pending 0 T acme POST http://b.example/4 -
`, plain(s.run(t, "list").succeeds(t)))
		assert.Equal(t, `ID 1
Status failed
Reason HTTP 400 Bad Request
Request POST http://a.example/1
Label acme
Key http://a.example/1
Attempts 1
Stored T
Failed T

FAILED ATTEMPT TOOK REASON RESPONSE
T T HTTP 400 Bad Request no\x1b[2J\u009b2J\u202e
`, plain(s.run(t, "show", "1").succeeds(t)))

		type shown struct {
			Label   string
			History []struct{ Excerpt string }
		}
		want := shown{"globex" + controls, []struct{ Excerpt string }{{"no" + controls}}}
		assert.Equal(t, []shown{want}, decodeLines[shown](t, s.run(t, "show", "3", "--json").succeeds(t)))

		assert.Equal(t, "2", s.ids(t, "--status=failed", "--host=B.example", "--label=acme"))
		assert.Equal(t, "1 2 3 4", s.ids(t, "--older-than=1ns"))
		assert.Empty(t, s.ids(t, "--older-than=24h"))
		s.run(t, "list", "--limit=2").fails(t, 0, "More entries match")
		s.run(t, "show", "99").fails(t, 3, "no such entry")
	})
}

func TestChanges(t *testing.T) {
	eachStore(t, func(t *testing.T, s store) {
		assert.Equal(t, "Replayed 1 entry.\n", s.run(t, "replay", "1").succeeds(t))
		r := s.run(t, "replay", "--status=failed", "--label=acme", "--json")
		assert.Equal(t, result{`{"changed":1}` + "\n", `{"note":"1 entry matches."}` + "\n", 0}, r)
		assert.Equal(t, "3", s.ids(t, "--status=failed"))

		s.run(t, "delete", "--host=b.example").fails(t, 5, "3 entries match, of any status.\nsteady: nothing was deleted")
		assert.Equal(t, "1 2 3 4", s.ids(t))
		assert.Equal(t, "Deleted 0 entries.\n", s.run(t, "delete", "--label=nobody").succeeds(t))
		assert.Equal(t, "Deleted 2 entries.\n", s.run(t, "delete", "--host=b.example", "--label=acme", "--yes").succeeds(t))

		s.run(t, "delete", "1", "3").fails(t, 5, "pass --yes")
		r = s.run(t, "delete", "1", "99", "3", "--yes")
		r.fails(t, 3, "entry 99: there is no such entry")
		assert.Equal(t, "Deleted 1 entry.\n", r.stdout)
		assert.Equal(t, "3", s.ids(t))
		assert.Equal(t, "Deleted 1 entry.\n", s.run(t, "delete", "--all", "-y").succeeds(t))
	})
}

func TestListsPastOnePage(t *testing.T) {
	box := openFile(t, filepath.Join(t.TempDir(), "outbox.db"), nil)
	var fill sync.WaitGroup
	for i := range 2100 {
		fill.Go(func() { enqueue(t, box, fmt.Sprint("http://a.example/", i), outbox.Options{}) })
	}
	fill.Wait()
	s := store{servePage(t, box, false, nil)}
	for limit, want := range map[string]int{"0": 2100, "1001": 1001, "5000": 2100} {
		ids := map[string]bool{}
		for id := range strings.FieldsSeq(s.ids(t, "--limit", limit)) {
			assert.False(t, ids[id])
			ids[id] = true
		}
		assert.Len(t, ids, want)
	}
}

func readFile(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func TestNeverUpgrades(t *testing.T) {
	old := readFile(t, "../../outbox/testdata/format1.db")
	file := writeFile(t, old)
	assert.NotEmpty(t, store{file}.ids(t))
	assert.Equal(t, sha256.Sum256([]byte(old)), sha256.Sum256([]byte(readFile(t, file))), "the file has changed")

	for _, fixture := range []string{"format1-schema.sql", "format1.sql"} {
		sql := readFile(t, "../../outbox/pgoutbox/testdata/"+fixture)
		sql = strings.NewReplacer("steady_outbox.", "released.", `"steady_outbox".`, "released.", "SCHEMA steady_outbox", "SCHEMA released").Replace(sql)
		_, err := connect(t).Exec(t.Context(), sql)
		require.NoError(t, err)
	}
	s := store{cluster.URL, "--schema=released"}
	s.run(t, "delete", "1").fails(t, 4, "older format")
	s.run(t, "stats").fails(t, 4, "older format")
	_, err := connect(t).Exec(t.Context(), "DROP SCHEMA released CASCADE")
	require.NoError(t, err)
}

func TestNeverCreates(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing.db")
	for _, args := range [][]string{{"stats"}, {"delete", "1"}} {
		store{missing}.run(t, args[0], args[1:]...).fails(t, 4, "there is no outbox at "+missing)
		assert.NoFileExists(t, missing)

		for content, message := range map[string]string{"": "not an outbox", strings.Repeat("text\n", 9000): "not an outbox"} {
			file := writeFile(t, content)
			store{file}.run(t, args[0], args[1:]...).fails(t, 4, message)
			assert.Equal(t, sha256.Sum256([]byte(content)), sha256.Sum256([]byte(readFile(t, file))), "the file has changed")
		}

		store{cluster.URL}.run(t, args[0], args[1:]...).fails(t, 4, "steady_outbox")
		var schemas int
		require.NoError(t, connect(t).QueryRow(t.Context(), `SELECT count(*) FROM pg_namespace WHERE nspname = 'steady_outbox'`).Scan(&schemas))
		assert.Zero(t, schemas)
	}
}

func TestAFileInUseNamesTheAdminPage(t *testing.T) {
	s := stockedFile(t, nil)
	openFile(t, s[0], nil)
	s.run(t, "stats").fails(t, 4, "give the URL of that program's admin page")
}

func TestSealKeys(t *testing.T) {
	key := bytes.Repeat([]byte{7}, 32)
	s := stockedFile(t, [][]byte{key})
	show := []string{"outbox", "show", s[0], "1"}
	assert.Contains(t, run(t, show...).succeeds(t), "a.example (sealed)")

	other, right := base64.StdEncoding.EncodeToString(make([]byte, 16)), base64.StdEncoding.EncodeToString(key)
	for _, e := range []env{{"STEADY_SEAL_KEYS=" + other + "," + right}, {"STEADY_SEAL_KEYS_FILE=" + writeFile(t, "\ufeff"+other+"\r\n"+right+"\r\n")}} {
		assert.Contains(t, e.run(t, show...).succeeds(t), `no\x1b`)
	}
	env{"STEADY_SEAL_KEYS=SECRET"}.run(t, show...).fails(t, 2, "key 1 of STEADY_SEAL_KEYS")
	env{"STEADY_SEAL_KEYS_FILE=SECRET"}.run(t, show...).fails(t, 2, "names no file")
	assert.Equal(t, "Replayed 1 entry.\n", s.run(t, "replay", "1").succeeds(t), "a change needs no key")
}

func TestLogins(t *testing.T) {
	url := servePage(t, openFile(t, stockedFile(t, nil)[0], nil), true, func(r *http.Request) bool {
		user, password, _ := r.BasicAuth()
		return user == "ann" && password == "a SECRET" || r.Header.Get("Authorization") == "Bearer SECRET" && r.Header.Get("Cookie") == "s=SECRET"
	})
	as := func(user string) string { return strings.Replace(url, "://", "://"+user+"@", 1) }
	for target, e := range map[string]env{
		url:              {"STEADY_ADMIN_HEADER_FILE=" + writeFile(t, "Authorization: Bearer SECRET\r\n\r\ncookie:s=SECRET\r\n")},
		as("ann"):        {"STEADY_ADMIN_PASSWORD=a SECRET"},
		as("ann") + "/":  {"STEADY_ADMIN_PASSWORD_FILE=" + writeFile(t, "a SECRET\n")},
		"env:OUTBOX_URL": {"OUTBOX_URL=" + as("ann:a%20SECRET")},
	} {
		assert.Equal(t, result{stdout: "Replayed 1 entry.\n"}, e.run(t, "outbox", "replay", target, "1"))
	}
	run(t, "outbox", "stats", as("ann:a%20SECRET")).fails(t, 0, "can see a password")
	env{"STEADY_ADMIN_HEADER=Authorization: Bearer WRONG-SECRET"}.run(t, "outbox", "stats", url).fails(t, 4, "401 Unauthorized")
	env{"STEADY_ADMIN_HEADER=Bearer SECRET"}.run(t, "outbox", "stats", url).fails(t, 2, "must have lines such as")
	env{"STEADY_ADMIN_PASSWORD=a SECRET"}.run(t, "outbox", "stats", url).fails(t, 4, "put the user in the URL")
}

func TestAPasswordForPostgresIsNotRepeated(t *testing.T) {
	wrong := strings.Replace(cluster.URL, "postgres@", "nobody:SECRET@", 1)
	env{"DB=" + wrong}.run(t, "outbox", "stats", "env:DB").fails(t, 4, `"nobody" does not exist`)
	for _, mistyped := range []string{"host=db password=SECRET", "postgres:/app:SECRET@db/shop", "app:SECRET@db/shop"} {
		run(t, "outbox", "stats", mistyped).fails(t, 4, "there is no outbox")
	}
}

func TestAReadOnlyPageRefuses(t *testing.T) {
	store{servePage(t, openFile(t, stockedFile(t, nil)[0], nil), false, nil)}.run(t, "delete", "1").fails(t, 5, "read-only")
}

func TestAChangeWhoseAnswerIsLostIsNotRepeated(t *testing.T) {
	page, err := admin.New(admin.Config{Outbox: openFile(t, stockedFile(t, nil)[0], nil), AllowChanges: true})
	require.NoError(t, err)
	server := steadytest.NewServer(t, page, steadytest.Lose(page), page)
	store{server.URL}.run(t, "delete", "1").fails(t, 4, "The change may have been made")
	assert.Len(t, server.Requests(), 2)
	assert.Equal(t, "2 3 4", store{server.URL}.ids(t))
}

func TestAURLThatIsNotTheAdminPage(t *testing.T) {
	elsewhere := steadytest.NewServer(t)
	for message, answer := range map[string]http.Handler{
		"404 Not Found":        steadytest.Respond(404, `{"error": "SECRET"}`),
		"is not the admin":     steadytest.Respond(200, "<html>"),
		"not the admin page's": steadytest.Respond(200, "{}"),
		"302 Found":            http.RedirectHandler(elsewhere.URL, http.StatusFound),
		"no answer":            steadytest.Reset(),
	} {
		server := steadytest.NewServer(t, answer)
		env{"STEADY_ADMIN_HEADER=X-Token: SECRET"}.run(t, "outbox", "delete", server.URL, "1").fails(t, 4, message)
		for _, req := range server.Requests() {
			assert.Equal(t, http.MethodGet, req.Method)
		}
	}
	assert.Empty(t, elsewhere.Requests())
}

func TestOnlyOneRedirectIsFollowed(t *testing.T) {
	server := steadytest.NewServer(t, http.RedirectHandler("/steady/?login=1", http.StatusFound))
	store{server.URL + "/steady"}.run(t, "stats").fails(t, 4, "302 Found")
	assert.Len(t, server.Requests(), 2)
}
