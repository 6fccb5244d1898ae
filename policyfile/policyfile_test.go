package policyfile_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/steady/steady"
	"github.com/steady/steady/policyfile"
)

// full is what testdata/full.yaml says.
var full = steady.Config{
	Default: steady.Policy{Retry: steady.Retry{
		Attempts: 4, BaseDelay: 250 * time.Millisecond, MaxDelay: 90 * time.Second, Multiplier: 1.5,
		Jitter: steady.EqualJitter, Statuses: []int{429, 503}, MaxRetryAfter: 2 * time.Minute,
		Budget: 0.2, BufferBytes: 4 << 20, SpoolBytes: 1e9, Resumes: 7, RefetchBytes: 64 << 10,
	}},
	Hosts: map[string]steady.Policy{
		"api.example.com": {
			Timeout:     steady.Timeout{Attempt: 2 * time.Second, Total: 10 * time.Second, Idle: 30 * time.Second},
			Breaker:     steady.Breaker{Failures: 5, Cooldown: time.Minute, MaxCooldown: 5 * time.Minute, Hold: 3 * time.Second},
			Idempotency: steady.Idempotency{Mode: steady.CallerKey, Header: "X-Request-Id"},
			Limit:       steady.Limit{Rate: 12.5, Burst: 20, Concurrent: 8, FleetRate: 200, MaxWait: 5 * time.Second},
			Hedge:       steady.Hedge{Max: 1, Delay: 50 * time.Millisecond},
			Fallbacks:   []string{"https://eu.example.com"},
		},
		"*.internal": {Breaker: steady.Breaker{Failures: steady.Off}},
	},
	Routes: map[string]steady.Policy{
		"POST api.example.com/search/{index}": {Idempotency: steady.Idempotency{Mode: steady.ReadOnly}, Priority: steady.HighPriority},
	},
	Override: steady.Policy{Retry: steady.Retry{Attempts: 2}},
}

func fullText(t testing.TB) string {
	data, err := os.ReadFile("testdata/full.yaml")
	require.NoError(t, err)
	return string(data)
}

func parse(t *testing.T, text string) steady.Config {
	t.Helper()
	config, err := policyfile.Parse([]byte(text))
	require.NoError(t, err)
	return config
}

func encodeUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestSavedForms(t *testing.T) {
	clean := fullText(t)
	var tree any
	require.NoError(t, yaml.Unmarshal([]byte(clean), &tree))
	tabbed, err := json.MarshalIndent(tree, "", "\t")
	require.NoError(t, err)
	compact, err := json.Marshal(tree)
	require.NoError(t, err)
	crlf := strings.NewReplacer("\n", "\r\n").Replace

	for name, text := range map[string]string{
		"clean":                  clean,
		"BOM":                    "\ufeff" + clean,
		"CRLF":                   crlf(clean),
		"UTF-16LE":               encodeUTF16(crlf(clean), binary.LittleEndian),
		"UTF-16BE":               encodeUTF16(clean, binary.BigEndian),
		"no final newline":       strings.TrimSpace(clean),
		"comments":               strings.ReplaceAll(clean, "\n", " \t# é\n"),
		"document markers":       "---\n" + clean + "...\n",
		"empty documents":        "---\n# nothing\n---\n" + clean + "---\n",
		"$schema":                "$schema: ./schema.json\n" + clean,
		"exactly 1 MiB":          clean + strings.Repeat("#", 1<<20-len(clean)),
		"JSON":                   string(compact),
		"JSON with tabs":         string(tabbed),
		"JSON from Windows":      "\ufeff" + crlf(string(tabbed)),
		"JSON in UTF-16":         encodeUTF16(crlf(string(tabbed)), binary.LittleEndian),
		"JSON inside tabs":       "\t" + string(tabbed) + "\t\n\t\n",
		"%YAML 1.2":              "# policies\n%YAML 1.2\n---\n" + clean,
		"%YAML 1.2 from Windows": encodeUTF16(crlf("%YAML 1.2\n---\n"+clean), binary.LittleEndian),
		"JSON surrogates":        `{"x-note": "\ud83d\ude80 \uD83D\uDE80 \ud83d \\ud83d\\",` + string(compact[1:]),
		"JSON escapes":           strings.NewReplacer("/", `\/`, "*", `\u002a`).Replace(string(compact)),
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, full, parse(t, text)) })
	}
}

func TestSurrogatePairsAreDecoded(t *testing.T) {
	_, err := policyfile.Parse([]byte("{\n" + `"\ud83d\ude80\\ud83d": 1}`))
	assert.ErrorContains(t, err, `line 2: "🚀\\ud83d": unknown key`)
}

func TestPastedSyntaxIsNamed(t *testing.T) {
	const fence, comment = "is a Markdown fence", "has a // or /* comment"
	for text, want := range map[string]string{
		"```yaml\ndefault: {}\n```\n":                                 "line 1 " + fence,
		"Try this:\n\n```json\n{}\n```\n":                             "line 3 " + fence,
		"~~~\ndefault: {}\n~~~\n":                                     "line 1 " + fence,
		"default: {}\n```\n":                                          "line 2 " + fence,
		encodeUTF16("```\r\n{}\r\n```", binary.BigEndian):             "line 1 " + fence,
		"// policies\n\n\n{\n\"default\": {}\n}":                      "line 1 " + comment,
		"/* policies */\n{}":                                          "line 1 " + comment,
		"{// why\n\"default\": {}}":                                   "line 1 " + comment,
		"{\"default\": {}}\n// end":                                   "line 2 " + comment,
		"{\"default\": {\"retry\": {\n\"attempts\": 3 // why\n}}}":    "line 2 " + comment,
		"{\"default\": {\"retry\": {\n\"jitter\": \"full\"//why\n}}}": "line 2 " + comment,
	} {
		_, err := policyfile.Parse([]byte(text))
		assert.ErrorContains(t, err, want, "%q", text)
	}
	_, err := policyfile.Parse([]byte("x-a: [https://b.test, \"a // b\", 'a /* b'] # c // d\nwrong: 1"))
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "comment")
}

func TestSpellings(t *testing.T) {
	for _, c := range []struct {
		key   string
		texts []string
		want  steady.Retry
	}{
		{"attempts", []string{"off", "Off", "OFF", `"off"`, "false", "False"}, steady.Retry{Attempts: steady.Off}},
		{"attempts", []string{"10", `"10"`, "010", "10.0", "1e1", "+10", "!!int 10"}, steady.Retry{Attempts: 10}},
		{"max_delay", []string{"90s", "90S", "90 s", "1.5m", "1m30s", "1m 30s", "90000MS", `" 90s "`}, steady.Retry{MaxDelay: 90 * time.Second}},
		{"base_delay", []string{"5us", "5µs", "5 μs"}, steady.Retry{BaseDelay: 5 * time.Microsecond}},
		{"buffer_bytes", []string{"4MiB", "4 MiB", "4mib", "4Mi", "4096KiB", "4194304", "4194304 B", "4.194304e+06"}, steady.Retry{BufferBytes: 4 << 20}},
		{"buffer_bytes", []string{"4MB", "4 mb", "0.004GB", "4000kB"}, steady.Retry{BufferBytes: 4e6}},
		{"jitter", []string{"none", "None", "NONE"}, steady.Retry{Jitter: steady.NoJitter}},
		{"statuses", []string{"[]"}, steady.Retry{Statuses: []int{}}},
	} {
		for _, text := range c.texts {
			assert.Equal(t, c.want, parse(t, fmt.Sprintf("default:\n retry:\n  %s: %s", c.key, text)).Default.Retry, text)
		}
	}
}

func TestSetsNothing(t *testing.T) {
	for _, text := range []string{"{}", "default: {}", "default:\n  retry:\n    # attempts: 2\nhosts:\n"} {
		assert.Zero(t, parse(t, text), text)
	}
}

func TestAnchorsAndMerges(t *testing.T) {
	config := parse(t, `
x-shared:
  quick: &quick {attempts: &two 2, base_delay: 1ms}
  patient: &patient {attempts: 9, resumes: 3}
  base: &base {retry: *quick, hedge: {max: *two}}
hosts:
  alias.test: *base
  own-wins.test: {retry: {attempts: 5, <<: *quick}}
  first-wins.test: {retry: {<<: [*quick, *patient]}}
  shallow.test: {<<: *base, retry: {attempts: 7}}
`)
	assert.Equal(t, map[string]steady.Policy{
		"alias.test":      {Retry: steady.Retry{Attempts: 2, BaseDelay: time.Millisecond}, Hedge: steady.Hedge{Max: 2}},
		"own-wins.test":   {Retry: steady.Retry{Attempts: 5, BaseDelay: time.Millisecond}},
		"first-wins.test": {Retry: steady.Retry{Attempts: 2, BaseDelay: time.Millisecond, Resumes: 3}},
		"shallow.test":    {Retry: steady.Retry{Attempts: 7}, Hedge: steady.Hedge{Max: 2}},
	}, config.Hosts)
}

func TestMistakes(t *testing.T) {
	retry := func(line string) string {
		return "default:\n  retry:\n    resumes: 2\n    " + line + "\n  hedge: {max: 1}\n"
	}
	host := func(lines string) string { return "hosts:\n  a.test: {}\n  " + lines + "\n  z.test: {}\n" }
	for _, c := range [][2]string{
		{"", "the file is empty"},
		{"# soon\n", "the file is empty"},
		{"default:\n", "the file is empty"},
		{"$schema: s.json\n", "the file is empty"},
		{strings.Repeat(" ", 1<<20+1), "larger than 1 MiB"},
		{"defau", "line 1: expected a mapping"},
		{"{\n\"default\": {\n", "line 3: did not find expected"},
		{"default: {}\n---\nhosts: {}", "line 3: a second document"},
		{"default:\n\tretry: {}", "line 2: found character that cannot start any token: indent YAML with spaces"},
		{"{\n\"hosts\": {},\n// why: because\n\"default\": {}}", "a comment begins with #"},
		{"default:\n  retry:\n    attempts:\u00a02\n    resumes: 2", "non-breaking space"},
		{"default: {}\n# caf\xe9 au lait\n", "UTF-8"},
		{"default: {}\r\n# caf\xe9 au lait\r\n\r\n", "line 2: "},
		{"default: {}\n\n# \x1b[0m\n", "line 3: "},
		{"defaults: &d {}", "line 1: defaults: unknown key"},
		{"default: {}\ndefault: {}", "line 2: default: repeated key, first on line 1"},
		{"default:\n  breaker: off", "line 2: default.breaker: expected a mapping with some of the keys failures,"},
		{"default:\n  idempotency: {header: off}", "line 2: default.idempotency.header: expected a header's name"},
		{"default:\n  idempotency: {header: !env KEY}", `line 2: default.idempotency.header: the tag "!env"`},
		{"default:\n  idempotency: {header: " + strings.Repeat("a", 1025) + "}", "longer than 1 KiB"},
		{strings.Repeat("%TAG !a! b\n", 65) + "---\n{}", "more than 64 %TAG directives"},
		{"%YAML 2.0\n---\ndefault: {}", "incompatible YAML"},
		{encodeUTF16("default: {}", binary.LittleEndian) + "\n", "UTF-16"},
		{"default: &a {<<: *a}", "line 1: default: merges are circular"},
		{"default: {<<: 3}", "line 1: default: expected a mapping"},
		{"hosts: [a.test]", "line 1: hosts: expected a mapping"},
		{"x-deep: " + strings.Repeat("[", 1000), "depth"},
		{retry("atempts: 3"), "line 4: default.retry.atempts: unknown key: expected one of attempts,"},
		{retry("resumes: 3"), "line 4: default.retry.resumes: repeated key, first on line 3"},
		{retry("attempts:"), "line 4: default.retry.attempts: no value"},
		{retry("attempts: null"), "line 4: default.retry.attempts: no value"},
		{retry("attempts: [3]"), "line 4: default.retry.attempts: expected a single value"},
		{retry("attempts: 0"), `line 4: default.retry.attempts: "0" is not above zero`},
		{retry("attempts: -1"), `"-1" is not above zero`},
		{retry("attempts: 2.5"), "is not a whole number"},
		{retry("attempts: 1e30"), "is too large"},
		{retry("attempts: on"), "is not a whole number"},
		{retry("budget: 0.0"), "is not above zero"},
		{retry("budget: nan"), "is not a number"},
		{retry("budget: 0,5"), "is not a number"},
		{retry("base_delay: 100"), `line 4: default.retry.base_delay: "100" has no unit`},
		{retry("base_delay: 0"), "is not above zero"},
		{retry("base_delay: 0s"), "is not above zero"},
		{retry("base_delay: 0.1ns"), "is not above zero"},
		{retry("base_delay: -1ns"), "is not above zero"},
		{retry("base_delay: 1 5s"), "is not a duration"},
		{retry("base_delay: 1d"), "is not a duration"},
		{retry("buffer_bytes: 4M"), "is not a size"},
		{retry("buffer_bytes: 1.500"), "is not a size"},
		{retry("buffer_bytes: 0MiB"), "is not above zero"},
		{retry("buffer_bytes: 99999999TiB"), "is too large"},
		{retry("jitter: off"), "is not one of decorrelated, equal, full, none"},
		{retry("statuses: 503"), "line 4: default.retry.statuses: expected a list"},
		{retry("statuses:\n    - 503\n    - 5xx"), `line 6: default.retry.statuses: "5xx" is not a whole number`},
		{host("*.internal: {}"), "line 3: "},
		{host("*.internal: {}"), "needs quotes"},
		{host("[::1]:8080: {}"), "needs quotes"},
		{host("[2001:db8::7]:443:\n    retry: {attempts: 2}"), "needs quotes"},

		// The rest are refused by package steady.
		{retry("multiplier: 0.5"), "line 4: default.retry.multiplier: "},
		{retry("max_delay: 1s\n    base_delay: 2s"), "line 4: default.retry.max_delay: "},
		{retry("statuses: [5030]"), "line 4: default.retry.statuses: "},
		{"default:\n  fallbacks: [https://b.test]", "line 2: default.fallbacks: "},
		{host("https://b.test/v1:\n    retry: {attempts: 2}"), `line 3: hosts."https://b.test/v1": `},
		{host("A.Test:\n    retry: {attempts: 2}"), `line 2: hosts."a.test": host "a.test": the same host as "A.Test"`},
		{host("a.test.: {}"), `line 3: hosts."a.test.": `},
		{host("b.test:\n    hedge: {max: 1}\n    idempotency: {header: a b}"), `line 5: hosts."b.test".idempotency.header: `},
		{host("b.test:\n    fallbacks: [c.test]"), `line 4: hosts."b.test".fallbacks: `},
	} {
		config, err := policyfile.Parse([]byte(c[0]))
		assert.ErrorContains(t, err, c[1], "%.100q", c[0])
		assert.Zero(t, config)
	}
}

func TestErrorsHoldNoSecrets(t *testing.T) {
	for _, url := range []string{"https://me:hunter2@b.test", "https://b.test/?token=hunter2", "me:hunter2@b.test", "https://me:hunter2/x@b.test"} {
		for _, format := range []string{`hosts: {%q: {}}`, `hosts: {a.test: {fallbacks: [%q]}}`, `default: {retry: {attempts: %q}}`} {
			_, err := policyfile.Parse(fmt.Appendf(nil, format, url))
			require.Error(t, err)
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func manyHosts(n int) string {
	var text strings.Builder
	text.WriteString("hosts:\n")
	for i := range n {
		fmt.Fprintf(&text, "  h%d.test: *p\n", i)
	}
	return text.String()
}

func TestAliasBombs(t *testing.T) {
	merges := "x-0: &a0 {}\n"
	for i := range 40 {
		merges += fmt.Sprintf("x-%d: &a%[1]d {<<: [*a%d, *a%[2]d]}\n", i+1, i)
	}
	for _, text := range []string{
		merges + "default: *a40",
		"x-p: &p {retry: {statuses: [" + strings.Repeat("503,", 5000) + "]}}\n" + manyHosts(5000),
		"x-p: &p {fallbacks: [" + strings.Repeat("a", 500_000) + "]}\n" + manyHosts(5000),
	} {
		_, err := policyfile.Parse([]byte(text))
		assert.ErrorContains(t, err, "aliases expand the file past 16 MiB")
	}
	assert.Len(t, parse(t, "x-p: &p {retry: {attempts: 2}}\n"+manyHosts(10_000)).Hosts, 10_000)
}

func TestRefusingCostsNoMoreThanAccepting(t *testing.T) {
	good := "x-p: &p {fallbacks: [" + strings.Repeat("https://b.test,", 50) + "]}\n" + manyHosts(200)
	allocs := func(last string, valid bool) float64 {
		return testing.AllocsPerRun(1, func() {
			_, err := policyfile.Parse([]byte(good + last))
			assert.Equal(t, valid, err == nil, err)
		})
	}
	assert.Less(t, allocs("  z.test: {retry: {multiplier: 0.5}}", false), 1.1*allocs("  z.test: {retry: {multiplier: 2}}", true))
}

func TestLoad(t *testing.T) {
	config, err := policyfile.Load("testdata/full.yaml")
	require.NoError(t, err)
	assert.Equal(t, full, config)

	path := filepath.Join(t.TempDir(), "steady.yaml")
	_, err = policyfile.Load(path)
	assert.ErrorIs(t, err, fs.ErrNotExist)

	require.NoError(t, os.WriteFile(path, []byte("default:\n  retry: {attempts: 0}"), 0o600))
	_, err = policyfile.Load(path)
	assert.ErrorContains(t, err, path+":2: default.retry.attempts: ")

	require.NoError(t, os.Truncate(path, 1<<30))
	_, err = policyfile.Load(path)
	assert.ErrorContains(t, err, path+": the file is larger than 1 MiB")
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(fullText(f)))
	f.Add([]byte(`{"default": {"retry": {"attempts": false, "statuses": [503]}}}`))
	f.Add([]byte("x-a: &a {retry: {buffer_bytes: 1.5 KiB}}\nhosts: {a.test: {<<: [*a]}}\n---\n"))
	f.Add([]byte(`{"x-a": "\ud83d\ude80\\", "default": {}}`))
	f.Add([]byte(encodeUTF16("%YAML 1.2\n---\n{} // no", binary.BigEndian)))
	f.Fuzz(func(t *testing.T, data []byte) {
		config, err := policyfile.Parse(data)
		if err != nil {
			require.True(t, reflect.ValueOf(config).IsZero())
			return
		}
		require.NoError(t, config.Validate())
	})
}

func ExampleParse() {
	config, err := policyfile.Parse([]byte("default:\n  timeout: {total: 10s}"))
	fmt.Println(config.Default.Timeout.Total, err)

	_, err = policyfile.Parse([]byte("default:\n  timeout: {total: 10}"))
	fmt.Println(err)
	// Output:
	// 10s <nil>
	// policyfile: line 2: default.timeout.total: "10" has no unit: write a duration such as 250ms or 2s
}
