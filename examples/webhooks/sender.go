package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"strconv"
	"sync"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/steady/steady"
	"github.com/steady/steady/outbox"
)

var errNoEndpoint = errors.New("the customer has no endpoint")

// An endpoint is where one customer wants its webhooks.
type endpoint struct {
	url    string
	signer *standardwebhooks.Webhook
}

// A sender delivers webhooks. An entry's label is its customer.
type sender struct {
	box    *outbox.Outbox
	report func(outbox.Outcome)

	mu        sync.Mutex
	endpoints map[string]endpoint // by customer; a real service keeps these in its database
}

func newSender(path string, base http.RoundTripper, report func(outbox.Outcome)) (*sender, error) {
	s := &sender{report: report, endpoints: map[string]endpoint{}}
	transport := &steady.Transport{Base: base, BeforeAttempt: s.sign}
	// Many customers may share a host. Each gets a breaker of its own.
	err := transport.Configure(steady.Config{Partition: customerOf})
	if err != nil {
		return nil, err
	}
	s.box, err = outbox.Open(path, outbox.Config{
		Client: &http.Client{
			Transport:     transport,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		KeyHeader:    standardwebhooks.HeaderWebhookID,
		RetryFor:     3 * 24 * time.Hour,
		Retry:        steady.Retry{Classify: untilGone},
		ExcerptBytes: 512,
		KeepFailed:   30 * 24 * time.Hour,
		OnOutcome:    s.onOutcome,
	})
	return s, err
}

func customerOf(req *http.Request) string {
	entry, _ := outbox.EntryFromContext(req.Context())
	return entry.Label
}

// untilGone retries every failure but two, since a customer can mend a 404 or a certificate too.
func untilGone(resp *http.Response, err error) steady.Verdict {
	switch {
	case errors.Is(err, errPrivate), resp != nil && resp.StatusCode == http.StatusGone:
		return steady.VerdictStop
	case err != nil || resp.StatusCode >= 300:
		return steady.VerdictRetry
	}
	return steady.VerdictDefault
}

func (s *sender) subscribe(customer, url, secret string) error {
	signer, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endpoints[customer] = endpoint{url, signer}
	return nil
}

func (s *sender) endpoint(customer string) (endpoint, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e, ok := s.endpoints[customer]; ok {
		return e, nil
	}
	return endpoint{}, errNoEndpoint
}

// publish stores an event for a customer. The events of one subject, such as an order, arrive in order.
func (s *sender) publish(customer, subject, eventID string, payload []byte) error {
	e, err := s.endpoint(customer)
	if err != nil {
		return err
	}
	req, err := http.NewRequest(http.MethodPost, e.url, bytes.NewReader(payload))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set(standardwebhooks.HeaderWebhookID, eventID)
	_, err = s.box.EnqueueWith(req, outbox.Options{Label: customer, Group: customer + "/" + subject})
	return err
}

// sign signs each attempt afresh: receivers refuse an old timestamp, and the secret is never stored.
func (s *sender) sign(req *http.Request, _ steady.Attempt) error {
	e, err := s.endpoint(customerOf(req))
	if err != nil {
		return err
	}
	body, err := req.GetBody()
	if err != nil {
		return err
	}
	defer body.Close()
	payload, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	now := time.Now()
	signature, err := e.signer.Sign(req.Header.Get(standardwebhooks.HeaderWebhookID), now, payload)
	req.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	req.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	return err
}

// onOutcome ends the subscription of a customer who answers 410, and drops what waits for it.
func (s *sender) onOutcome(ctx context.Context, o outbox.Outcome) {
	if o.StatusCode == http.StatusGone {
		s.mu.Lock()
		delete(s.endpoints, o.Entry.Label)
		s.mu.Unlock()
		if _, err := s.box.DeleteAll(ctx, outbox.Filter{Label: o.Entry.Label}); err != nil {
			log.Print(err)
		}
	}
	s.report(o)
}
