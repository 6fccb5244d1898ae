// Package record turns a request into the bytes that both engines store, and back.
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
	"strings"
)

// Format is the version of everything that is stored. Every later release must read it.
const Format = 1

// Package outbox exports and documents most of these.
var (
	ErrCredential  = errors.New("outbox: a credential would be stored in the clear")
	ErrTooLarge    = errors.New("outbox: the request is too large")
	ErrKeyConflict = errors.New("outbox: another request is stored under this idempotency key")
	ErrSealed      = errors.New("outbox: the entry is sealed with a key that is not in Config.SealKeys")
	ErrDamaged     = errors.New("outbox: the stored entry is damaged")
	ErrNewer       = errors.New("outbox: written in a newer format than this release reads")
)

// A Record is a request as it is stored. Only Payload is ever sealed.
type Record struct {
	// Lane is the host and then, if the record is sealed, a space and the name of the sealing key.
	// Whatever stops one record of a lane stops them all, so they can wait without being touched.
	Lane    string
	Key     string
	Payload []byte
}

// Host is where the request goes.
func (r Record) Host() string {
	host, _, _ := strings.Cut(r.Lane, " ")
	return host
}

func (r Record) sealName() string {
	_, name, _ := strings.Cut(r.Lane, " ")
	return name
}

// label ties a sealed payload to the rest of its record.
func (r Record) label() []byte { return AppendField(AppendField(nil, r.Lane), r.Key) }

// A Codec makes and opens records.
type Codec struct {
	keyHeader string
	maxBody   int64
	seals     map[string]cipher.AEAD
	sealName  string // of the key that seals new records; empty for none
}

// NewCodec returns a Codec that seals with the first of sealKeys and opens with any.
func NewCodec(keyHeader string, maxBody int64, sealKeys [][]byte) (*Codec, error) {
	if !isToken(keyHeader) || isCredential(keyHeader) {
		return nil, fmt.Errorf("outbox: KeyHeader %q cannot carry an idempotency key", keyHeader)
	}
	c := &Codec{keyHeader: http.CanonicalHeaderKey(keyHeader), maxBody: maxBody, seals: map[string]cipher.AEAD{}}
	for i, key := range sealKeys {
		block, err := aes.NewCipher(key)
		if err != nil {
			return nil, fmt.Errorf("outbox: SealKeys[%d] has %d bytes, and must have 16, 24 or 32", i, len(key))
		}
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte("steady outbox key name"))
		name := hex.EncodeToString(mac.Sum(nil)[:8])
		if c.seals[name], err = cipher.NewGCMWithRandomNonce(block); err != nil {
			return nil, fmt.Errorf("outbox: SealKeys[%d]: %w", i, err)
		}
		if i == 0 {
			c.sealName = name
		}
	}
	return c, nil
}

func (c *Codec) pack(host, key string, m message) Record {
	r := Record{Lane: host, Key: key, Payload: m.encode()}
	if c.sealName != "" {
		r.Lane += " " + c.sealName
		r.Payload = c.seals[c.sealName].Seal(nil, nil, r.Payload, r.label())
	}
	return r
}

// CanOpen reports whether r is in the clear or sealed with a key that c has.
func (c *Codec) CanOpen(r Record) bool { return r.sealName() == "" || c.seals[r.sealName()] != nil }

func (c *Codec) open(r Record) ([]byte, error) {
	if !c.CanOpen(r) {
		return nil, ErrSealed
	}
	if r.sealName() == "" {
		return r.Payload, nil
	}
	plain, err := c.seals[r.sealName()].Open(nil, nil, r.Payload, r.label())
	if err != nil {
		return nil, ErrDamaged
	}
	return plain, nil
}

// Request rebuilds the request in r. It fails with ErrSealed or ErrDamaged.
func (c *Codec) Request(ctx context.Context, r Record) (*http.Request, error) {
	plain, err := c.open(r)
	if err != nil {
		return nil, err
	}
	m, err := decode(plain)
	if err != nil {
		return nil, err
	}
	return m.request(ctx)
}

// Match returns nil if both records hold the same request. It compares the requests
// themselves, because a stored digest would let a reader test guesses at a sealed one.
func (c *Codec) Match(stored, fresh Record) error {
	a, errA := c.open(stored)
	b, errB := c.open(fresh)
	if err := errors.Join(errA, errB); err != nil {
		return fmt.Errorf("%w: %w", ErrKeyConflict, err)
	}
	if !bytes.Equal(a, b) {
		return ErrKeyConflict
	}
	return nil
}
