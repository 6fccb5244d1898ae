package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"time"
)

// A client speaks the JSON of package admin.
type client struct {
	http   *http.Client
	url    *url.URL
	header http.Header
	close  func()
}

type stats struct {
	Pending      int       `json:"pending"`
	Processing   int       `json:"processing"`
	Failed       int       `json:"failed"`
	Oldest       time.Time `json:"oldest,omitzero"`
	OldestFailed time.Time `json:"oldest_failed,omitzero"`
}

type entry struct {
	ID          string    `json:"id"`
	Status      string    `json:"status"`
	Reason      string    `json:"reason,omitempty"`
	Method      string    `json:"method,omitempty"`
	URL         string    `json:"url,omitempty"`
	Host        string    `json:"host"`
	Label       string    `json:"label,omitempty"`
	Group       string    `json:"group,omitempty"`
	Behind      string    `json:"behind,omitempty"`
	Key         string    `json:"key"`
	Attempts    int       `json:"attempts"`
	CreatedAt   time.Time `json:"created_at"`
	NextAttempt time.Time `json:"next_attempt,omitzero"`
	FailedAt    time.Time `json:"failed_at,omitzero"`
	Expires     time.Time `json:"expires,omitzero"`
	History     []attempt `json:"history,omitzero"`
}

type attempt struct {
	At      time.Time `json:"at"`
	Took    float64   `json:"took"` // seconds
	Status  int       `json:"status,omitempty"`
	Reason  string    `json:"reason"`
	Excerpt string    `json:"excerpt,omitempty"`
}

type entryPage struct {
	Stats   *stats  `json:"stats"`
	Entries []entry `json:"entries"`
	Next    string  `json:"next"`
}

type changed struct {
	Changed int `json:"changed"`
}

var errNotAdmin = errors.New("the answer is not the admin page's: check the URL, and any login in front of it")

func (c *client) stats(ctx context.Context) (*stats, error) {
	var page entryPage
	err := c.get(ctx, with(nil, "view", "outbox", "size", "1"), &page)
	if err == nil && page.Stats == nil {
		return nil, errNotAdmin
	}
	return page.Stats, err
}

// with returns q with more names and values.
func with(q url.Values, pairs ...string) url.Values {
	all := url.Values{}
	maps.Copy(all, q)
	for i := 0; i < len(pairs); i += 2 {
		all.Set(pairs[i], pairs[i+1])
	}
	return all
}

func (c *client) get(ctx context.Context, q url.Values, into any) error {
	return c.call(ctx, http.MethodGet, q, into)
}

// change is never retried: after a lost answer, only the user knows if it should be.
func (c *client) change(ctx context.Context, q url.Values) (int, error) {
	var result changed
	err := c.call(ctx, http.MethodPost, q, &result)
	return result.Changed, err
}

// maxAnswerBytes is well above a page of the longest entries.
const maxAnswerBytes = 128 << 20

func (c *client) call(ctx context.Context, method string, q url.Values, into any) error {
	u := *c.url
	u.RawQuery = with(q, "format", "json").Encode()
	req, err := http.NewRequestWithContext(ctx, method, u.String(), nil)
	if err != nil {
		return err
	}
	maps.Copy(req.Header, c.header)
	resp, err := c.http.Do(req)
	if err != nil {
		err = fmt.Errorf("no answer from the admin page: %w", errors.Unwrap(err)) // without the URL
		if method == http.MethodPost {
			err = fmt.Errorf("%w. The change may have been made, or part of it", err)
		}
		return exitError{err, exitUnavailable}
	}
	defer resp.Body.Close()

	body := json.NewDecoder(io.LimitReader(resp.Body, maxAnswerBytes))
	if resp.StatusCode != http.StatusOK {
		return refusal(resp, body)
	}
	if body.Decode(into) != nil {
		return exitError{errNotAdmin, exitUnavailable}
	}
	return nil
}

var exitCodes = map[int]int{
	http.StatusBadRequest:          exitUsage,
	http.StatusNotFound:            exitNotFound,
	http.StatusForbidden:           exitRefused,
	http.StatusConflict:            exitRefused,
	http.StatusInternalServerError: exitFailed,
	http.StatusNotImplemented:      exitUnavailable,
	http.StatusServiceUnavailable:  exitUnavailable,
}

// refusal quotes only the admin page. What a login in front of it says may repeat a credential.
func refusal(resp *http.Response, body *json.Decoder) error {
	var problem struct {
		Error  string `json:"error"`
		Status int    `json:"steady_status"`
	}
	status := resp.StatusCode
	if code, known := exitCodes[status]; known && body.Decode(&problem) == nil && problem.Status == status {
		return exitError{errors.New(problem.Error), code}
	}
	advice := "check the URL"
	if status == http.StatusUnauthorized || status == http.StatusForbidden || status/100 == 3 {
		advice += ". For a login, set " + envHeader + ", or put the user in the URL and set " + envPassword
	}
	return exitError{fmt.Errorf("the server answered %d %s: %s", status, http.StatusText(status), advice), exitUnavailable}
}
