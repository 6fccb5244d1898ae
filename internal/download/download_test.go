package download

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	content   = "0123456789"
	longAgo   = "Mon, 02 Jan 2006 15:04:05 GMT"
	aDayLater = "Tue, 03 Jan 2006 15:04:05 GMT"
)

type fetcherFunc func(*http.Request) *http.Response

func (f fetcherFunc) Fetch(req *http.Request, _ int, _ error) (*http.Response, bool, error) {
	return f(req), false, nil
}

// part is a response from an offset on, which breaks after n bytes unless it ends there.
func part(from, n int, h http.Header) *http.Response {
	resp := &http.Response{StatusCode: http.StatusOK, Header: h.Clone(), ContentLength: int64(len(content) - from)}
	if from > 0 {
		resp.StatusCode = http.StatusPartialContent
		resp.Header.Set("Content-Range", fmt.Sprintf("bytes %d-9/10", from))
	}
	resp.Body = io.NopCloser(io.MultiReader(strings.NewReader(content[from:from+n]), iotest.ErrReader(io.ErrUnexpectedEOF)))
	return resp
}

func read(t *testing.T, first *http.Response, rest fetcherFunc) (string, error) {
	req := httptest.NewRequest(http.MethodGet, "/", nil)
	validator := Validator(req, first)
	require.NotEmpty(t, validator)
	new(Body).Wrap(req, first, validator, rest, 3)
	defer first.Body.Close()
	got, err := io.ReadAll(first.Body)
	return string(got), err
}

func TestRestMustBeOfTheSameVersion(t *testing.T) {
	tagged, dated := http.Header{"Etag": {`"1"`}}, http.Header{"Last-Modified": {longAgo}, "Date": {aDayLater}}
	for name, tc := range map[string]struct {
		first, rest http.Header
		ok          bool
	}{
		"same tag":          {tagged, tagged, true},
		"other tag":         {tagged, http.Header{"Etag": {`"2"`}}, false},
		"tag not repeated":  {tagged, http.Header{}, false},
		"same date":         {dated, dated, true},
		"date not repeated": {dated, http.Header{}, true},
		"other date":        {dated, http.Header{"Last-Modified": {aDayLater}}, false},
		"a tag appears":     {dated, tagged, false},
	} {
		got, err := read(t, part(0, 4, tc.first), func(req *http.Request) *http.Response {
			assert.Equal(t, "bytes=4-", req.Header.Get("Range"))
			return part(4, 6, tc.rest)
		})
		if tc.ok {
			assert.NoError(t, err, name)
			assert.Equal(t, content, got, name)
		} else {
			assert.ErrorContains(t, err, "has changed", name)
			assert.Equal(t, content[:4], got, name)
		}
	}
}

func TestTriesWithNoProgressAreBounded(t *testing.T) {
	h, tries := http.Header{"Etag": {`"1"`}}, 0
	_, err := read(t, part(0, 4, h), func(*http.Request) *http.Response {
		tries++
		return part(4, 0, h)
	})
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.Equal(t, 3, tries)
}

func TestBodyThatTheBaseDecodedIsPassedOn(t *testing.T) {
	resp := &http.Response{
		StatusCode: http.StatusOK, Header: http.Header{"Etag": {`"1"`}, "Content-Encoding": {"br"}},
		ContentLength: 4, Body: io.NopCloser(iotest.OneByteReader(strings.NewReader(content))),
	}
	got, err := read(t, resp, nil)
	assert.NoError(t, err)
	assert.Equal(t, content, got)
}
