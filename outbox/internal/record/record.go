// Package record turns a request into the bytes that a store keeps, and back.
package record

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/secret"
	"github.com/steady/steady/outbox/driver"
)

// Package outbox exports and documents these.
var (
	ErrCredential  = errors.New("outbox: a credential would be stored in the clear")
	ErrTooLarge    = errors.New("outbox: the request is too large")
	ErrKeyConflict = errors.New("outbox: another request is stored under this idempotency key")
	ErrSealed      = errors.New("outbox: the entry is sealed with a key that is not in Config.SealKeys")
)

// largeBody is the size past which a body is stored apart from its request. Format 1 had none apart.
const largeBody = 32 << 10

// A Codec makes and opens what is stored of a request.
type Codec struct {
	keyHeader string
	maxBody   int64
	seals     map[string]cipher.AEAD
	sealName  string // of the key that seals new entries; empty for none
	hashKey   []byte // derived from that key, for the names of partitions
}

// NewCodec returns a Codec that seals with the first of sealKeys and opens with any.
func NewCodec(keyHeader string, maxBody int64, sealKeys [][]byte) (*Codec, error) {
	if !httpx.IsToken(keyHeader) || secret.IsHeader(keyHeader) {
		return nil, fmt.Errorf("outbox: KeyHeader %q cannot carry an idempotency key", keyHeader)
	}
	c := &Codec{keyHeader: http.CanonicalHeaderKey(keyHeader), maxBody: maxBody, seals: map[string]cipher.AEAD{}}
	for i, key := range sealKeys {
		block, err := aes.NewCipher(key)
		if err != nil {
			return nil, fmt.Errorf("outbox: SealKeys[%d] has %d bytes, and must have 16, 24 or 32", i, len(key))
		}
		name := hex.EncodeToString(keyedHash(key, "steady outbox key name")[:8])
		if c.seals[name], err = cipher.NewGCMWithRandomNonce(block); err != nil {
			return nil, fmt.Errorf("outbox: SealKeys[%d]: %w", i, err)
		}
		if i == 0 {
			c.sealName, c.hashKey = name, keyedHash(key, "steady outbox partitions")
		}
	}
	return c, nil
}

func keyedHash(key []byte, text string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// CanOpen reports whether c has the key of that name. No name needs no key.
func (c *Codec) CanOpen(sealName string) bool { return sealName == "" || c.seals[sealName] != nil }

// seal overwrites plain.
func (c *Codec) seal(name string, plain, binding []byte) []byte {
	if name == "" {
		return plain
	}
	return c.seals[name].Seal(plain[:0], nil, plain, binding)
}

func (c *Codec) open(name string, stored, binding []byte) ([]byte, error) {
	if name == "" {
		return stored, nil
	}
	if !c.CanOpen(name) {
		return nil, ErrSealed
	}
	plain, err := c.seals[name].Open(nil, nil, stored, binding)
	if err != nil {
		return nil, driver.ErrDamaged
	}
	return plain, nil
}

// binding ties a sealed request to its entry, so that it cannot be moved to another host or label.
func binding(lane driver.Lane, key string) []byte {
	b := AppendField(AppendField(nil, lane.Host+" "+lane.Seal), key)
	if lane.Label != "" {
		b = AppendField(b, lane.Label)
	}
	return b
}

// pack overwrites m's body. A body that is kept apart is bound to its request, as sealed.
func (c *Codec) pack(lane driver.Lane, key string, m message) (request, body []byte) {
	if len(m.body) > largeBody {
		body, m.body = m.body, nil
	}
	request = c.seal(lane.Seal, m.encode(), binding(lane, key))
	if body != nil {
		body = c.seal(lane.Seal, AppendSum(body), request)
	}
	return request, body
}

func (c *Codec) unpack(lane driver.Lane, key string, request, body []byte) (message, error) {
	plain, err := c.open(lane.Seal, request, binding(lane, key))
	if err != nil {
		return message{}, err
	}
	m, err := decode(plain)
	if err != nil || body == nil {
		return m, err
	}
	if plain, err = c.open(lane.Seal, body, request); err != nil {
		return message{}, err
	}
	r := NewSummedReader(plain)
	m.body, r.rest = r.rest, nil
	return m, r.Err()
}

// Request rebuilds e's request. If e has its body apart, that is left for the caller to add, and
// only ContentLength is set. It fails with ErrSealed or driver.ErrDamaged.
func (c *Codec) Request(ctx context.Context, e driver.Entry) (*http.Request, error) {
	m, err := c.unpack(e.Lane, e.Key, e.Request, nil)
	if err != nil {
		return nil, err
	}
	req, err := m.request(ctx)
	if err != nil {
		return nil, driver.ErrDamaged // err would quote the URL
	}
	if e.BodySize > 0 {
		req.ContentLength = e.BodySize - sumSize
		if e.Lane.Seal != "" {
			req.ContentLength -= int64(c.seals[e.Lane.Seal].Overhead())
		}
	}
	return req, nil
}

// Body opens the body that e has apart.
func (c *Codec) Body(e driver.Entry, stored []byte) ([]byte, error) {
	if int64(len(stored)) != e.BodySize {
		return nil, driver.ErrDamaged
	}
	m, err := c.unpack(e.Lane, e.Key, e.Request, stored)
	return m.body, err
}

// Describe returns e's method, and its URL without secrets. Both are empty if e cannot be opened.
func (c *Codec) Describe(e driver.Entry) (method, safeURL string) {
	m, err := c.unpack(e.Lane, e.Key, e.Request, nil)
	if err != nil {
		return "", ""
	}
	u, err := url.Parse(m.url)
	if err != nil {
		return "", ""
	}
	return m.method, WithoutSecrets(u, e.Lane.Seal != "")
}

// WithoutSecrets leaves out the user and the query. Of a sealed entry it leaves out the path too,
// since a secret there is one reason to seal.
func WithoutSecrets(u *url.URL, sealed bool) string {
	safe := url.URL{Scheme: u.Scheme, Host: u.Host}
	if !sealed {
		safe.Path, safe.RawPath = u.Path, u.RawPath
	}
	return safe.String()
}

// Match returns nil if a stored entry, whose body apart is storedBody, holds the same request as a
// fresh one. It compares the requests themselves, because a stored digest would let a reader test
// guesses at a sealed one.
func (c *Codec) Match(stored driver.Entry, storedBody []byte, fresh driver.NewEntry) error {
	a, errA := c.unpack(stored.Lane, stored.Key, stored.Request, storedBody)
	b, errB := c.unpack(fresh.Lane, fresh.Key, fresh.Request, fresh.Body)
	if err := errors.Join(errA, errB); err != nil {
		return fmt.Errorf("%w: %w", ErrKeyConflict, err)
	}
	sameBody := bytes.Equal(a.body, b.body)
	a.body, b.body = nil, nil
	if !sameBody || !bytes.Equal(a.encode(), b.encode()) {
		return ErrKeyConflict
	}
	return nil
}

func excerptBinding(e driver.Entry) []byte {
	return AppendField(AppendField(binding(e.Lane, e.Key), ""), "excerpt")
}

// SealExcerpt seals part of a response with e's own key or, if e is in the clear, with the key for
// new entries. It returns the key's name.
func (c *Codec) SealExcerpt(e driver.Entry, text []byte) (sealed []byte, sealName string) {
	if sealName = e.Lane.Seal; sealName == "" {
		sealName = c.sealName
	}
	return c.seal(sealName, slices.Clone(text), excerptBinding(e)), sealName
}

// Excerpt opens the excerpt of one of e's attempts. It is empty if c cannot.
func (c *Codec) Excerpt(e driver.Entry, a driver.Attempt) string {
	text, _ := c.open(a.Seal, a.Excerpt, excerptBinding(e))
	return string(text)
}
