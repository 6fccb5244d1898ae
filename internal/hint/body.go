package hint

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/steady/steady/internal/httpx"
)

// A Limit is what an error's code says of a rate limit.
type Limit int

// The kinds of limit.
const (
	NoLimit Limit = iota
	Passing       // it clears by itself
	Lasting       // it does not: the account is out of money
)

// A codeHint lists error codes that mean a rate limit, whatever their status.
type codeHint struct {
	codes []string
	limit Limit
	wait  time.Duration // if the response gives none
}

const maxErrorBody = 8 << 10 // in which codes are looked for

// errorField finds the places where vendors put a code: some JSON members, at any
// depth, and an XML element. Text that an error quotes is escaped, and cannot match.
var errorField = regexp.MustCompile(
	`"(__type|[cC]ode|type|reason|error_code|documentation_url|retryDelay)"\s*:\s*"([^"]*)"|<(Code)>([^<]*)</Code>`)

// ErrorLimit reads the code of an error that may be a rate limit, and the wait
// that its body asks for. The caller can still read all of the body.
func ErrorLimit(resp *http.Response) (limit Limit, wait time.Duration) {
	if !slices.Contains(hints.codeStatuses, resp.StatusCode) {
		return NoLimit, 0
	}
	var usual time.Duration
	match := func(code string) {
		code = code[strings.LastIndexAny(code, "#/")+1:] // after a namespace, or at the end of a link
		for _, row := range hints.codes {
			if slices.Contains(row.codes, code) {
				limit, usual = max(limit, row.limit), max(usual, row.wait)
			}
		}
	}
	code, _, _ := strings.Cut(httpx.First(resp.Header, "X-Amzn-Errortype"), ":")
	match(code)
	for _, m := range errorField.FindAllSubmatch(peek(resp), -1) {
		value := string(m[2]) + string(m[4])
		if string(m[1]) == "retryDelay" { // of Google's RetryInfo
			wait, _ = parseCount(strings.TrimSuffix(value, "s"), time.Second)
		} else {
			match(value)
		}
	}
	return limit, cmp.Or(wait, usual)
}

// peek returns the start of a body that may hold a code, as far as it comes at once.
func peek(resp *http.Response) []byte {
	kind := httpx.First(resp.Header, "Content-Type")
	structured := strings.Contains(kind, "json") || strings.Contains(kind, "xml")
	short := resp.ContentLength > 0 && resp.ContentLength <= maxErrorBody && !strings.Contains(kind, "html")
	if resp.Body == nil || !structured && !short && resp.StatusCode != http.StatusTooManyRequests && !mentionsQuota(resp.Header) {
		return nil
	}
	body, _ := httpx.Peek(resp)
	return body[:min(len(body), maxErrorBody)]
}
