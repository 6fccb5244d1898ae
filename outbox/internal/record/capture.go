package record

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/secret"
	"github.com/steady/steady/outbox/driver"
)

const (
	maxHead = 1 << 20 // the URL and the headers together
	maxHost = 300
	maxKey  = 1024
)

// Capture checks req, reads and closes its body, and returns it as it is to be stored.
// partition may be nil.
func (c *Codec) Capture(req *http.Request, label string, partition func(*http.Request) string) (n driver.NewEntry, err error) {
	if req == nil {
		return n, errors.New("outbox: the request is nil")
	}
	if req.Body != nil {
		defer req.Body.Close()
	}
	target, err := checkTarget(req)
	if err == nil {
		err = checkHeader(req)
	}
	if err == nil && c.sealName == "" {
		err = checkNoCredential(req)
	}
	if err != nil {
		return n, err
	}
	header, key, err := c.splitKey(req.Header)
	if err != nil {
		return n, err
	}
	if n.Unique = key != ""; !n.Unique {
		key = newUUID()
	}
	header[c.keyHeader] = []string{key}
	body, err := c.readBody(req)
	if err != nil {
		return n, err
	}
	m := message{
		method: cmp.Or(req.Method, http.MethodGet),
		url:    target.String(),
		host:   cmp.Or(req.Host, target.Host),
		header: header,
		body:   body,
	}
	n.Lane, n.Key = driver.Lane{Host: strings.ToLower(target.Host), Label: label, Seal: c.sealName}, key
	if c.sealName == "" {
		n.Method, n.URL = m.method, WithoutSecrets(target, false)
	}
	if partition != nil {
		n.Lane.Partition = c.partitionOf(m, partition)
	}
	n.Request, n.Body = c.pack(n.Lane, key, m)
	return n, nil
}

// partitionOf asks about the request as it will be sent. The name may be a credential, so only a hash
// is kept. It is short, which bounds the lanes of a host even if every request has a name of its own.
func (c *Codec) partitionOf(m message, partition func(*http.Request) string) string {
	if req, err := m.request(context.Background()); err == nil {
		if name := partition(req); name != "" {
			return hex.EncodeToString(keyedHash(c.hashKey, name)[:2])
		}
	}
	return ""
}

// checkTarget returns the URL as it will be read back. Its errors quote no part of it.
func checkTarget(req *http.Request) (*url.URL, error) {
	if req.Method != "" && !httpx.IsToken(req.Method) {
		return nil, fmt.Errorf("outbox: %q is not an HTTP method", req.Method)
	}
	if req.URL == nil {
		return nil, errors.New("outbox: the request has no URL")
	}
	u, err := url.Parse(req.URL.String())
	switch {
	case err != nil || u.RawQuery != req.URL.RawQuery:
		return nil, errors.New("outbox: the URL is malformed")
	case u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, errors.New("outbox: the URL must begin with http:// or https:// and a host")
	case len(u.Host) > maxHost || strings.Contains(u.Host, " ") || !utf8.ValidString(u.Host):
		return nil, errors.New("outbox: the URL's host is malformed")
	}
	u.Fragment, u.RawFragment = "", "" // never sent
	return u, nil
}

// checkHeader refuses now what net/http would refuse at every attempt.
func checkHeader(req *http.Request) error {
	if len(req.Trailer) > 0 {
		return errors.New("outbox: a request with trailers cannot be stored")
	}
	size := len(req.URL.String()) + len(req.Host)
	for name, values := range req.Header {
		if !httpx.IsToken(name) {
			return errors.New("outbox: a header's name is empty or has a character that HTTP forbids")
		}
		for _, value := range values {
			if strings.ContainsFunc(value, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }) {
				return fmt.Errorf("outbox: header %s has a control character in its value", name)
			}
			size += len(name) + len(value)
		}
	}
	if size > maxHead {
		return fmt.Errorf("%w: its URL and headers pass %d bytes", ErrTooLarge, maxHead)
	}
	return nil
}

func checkNoCredential(req *http.Request) error {
	const advice = "%w (%s): add it at delivery through Config.Client, or set Config.SealKeys to seal entries"
	// A user name alone counts: many APIs take their token there.
	if req.URL.User != nil {
		return fmt.Errorf(advice, ErrCredential, "a user or password in the URL")
	}
	for name, values := range req.Header {
		if len(values) > 0 && secret.IsHeader(name) {
			return fmt.Errorf(advice, ErrCredential, "the "+name+" header")
		}
	}
	return nil
}

// splitKey returns the caller's key, however its header is spelt, and the other headers.
func (c *Codec) splitKey(h http.Header) (rest http.Header, key string, err error) {
	rest = make(http.Header, len(h)+1)
	for name, values := range h {
		if !strings.EqualFold(name, c.keyHeader) {
			rest[name] = values
			continue
		}
		for _, value := range values {
			value = strings.Trim(value, " \t") // as on the wire
			if key != "" && value != "" && value != key {
				return nil, "", fmt.Errorf("outbox: the request has more than one %s", c.keyHeader)
			}
			key = cmp.Or(key, value)
		}
	}
	if len(key) > maxKey {
		return nil, "", fmt.Errorf("%w: its %s passes %d bytes", ErrTooLarge, c.keyHeader, maxKey)
	}
	return rest, key, nil
}

func (c *Codec) readBody(req *http.Request) (body []byte, err error) {
	hasBody := httpx.HasBody(req)
	if hasBody && req.ContentLength <= c.maxBody {
		body, err = c.readAll(req.Body, req.ContentLength)
		// A request that was sent or enqueued before has used up its Body.
		if req.GetBody != nil && int64(len(body)) < max(req.ContentLength, 1) {
			body, err = c.readAgain(req)
		}
	}
	switch n := int64(len(body)); {
	case err != nil:
		return nil, fmt.Errorf("outbox: reading the request body: %w", err)
	case max(n, req.ContentLength) > c.maxBody:
		return nil, fmt.Errorf("%w: its body passes Config.MaxBodyBytes (%d)", ErrTooLarge, c.maxBody)
	case req.ContentLength > 0 && req.ContentLength != n:
		return nil, fmt.Errorf("outbox: ContentLength is %d, but the body has %d bytes", req.ContentLength, n)
	case hasBody && n == 0 && req.GetBody == nil && sizeOf(req.Body) > 0:
		return nil, errors.New("outbox: the body is used up, as after client.Do: use Send instead")
	}
	return body, nil
}

// sizeOf is the size that a reader such as a bytes.Reader says it has, even inside an io.NopCloser.
// It is zero for any other stream, which looks the same whether it is empty or used up.
func sizeOf(r io.Reader) int64 {
	if sized, ok := r.(interface{ Size() int64 }); ok {
		return sized.Size()
	}
	if v := reflect.ValueOf(r); v.Kind() == reflect.Struct && v.NumField() == 1 && v.Field(0).CanInterface() {
		if inner, ok := v.Field(0).Interface().(io.Reader); ok {
			return sizeOf(inner)
		}
	}
	return 0
}

func (c *Codec) readAgain(req *http.Request) ([]byte, error) {
	body, err := req.GetBody()
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return c.readAll(body, req.ContentLength)
}

// readAll makes one buffer for a body of known length. Its spare room takes the sum and the seal.
func (c *Codec) readAll(body io.Reader, length int64) ([]byte, error) {
	body = io.LimitReader(body, c.maxBody+1)
	if length <= 0 {
		return io.ReadAll(body)
	}
	buf := bytes.NewBuffer(make([]byte, 0, length+bytes.MinRead))
	_, err := buf.ReadFrom(body)
	return buf.Bytes(), err
}

func newUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // never fails
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
