package record

import (
	"bytes"
	"context"
	"encoding/binary"
	"maps"
	"net/http"
	"slices"
)

// A message is the part of a request that is stored.
type message struct {
	method, url, host string
	header            http.Header
	body              []byte
}

func (m message) request(ctx context.Context) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, m.method, m.url, bytes.NewReader(m.body))
	if err == nil {
		req.Host, req.Header = m.host, m.header
	}
	return req, err
}

// encode gives equal requests equal bytes. Every format has stored it this way.
func (m message) encode() []byte {
	b := make([]byte, 0, len(m.url)+len(m.body)+256)
	b = AppendField(b, m.method)
	b = AppendField(b, m.url)
	b = AppendField(b, m.host)
	b = binary.AppendVarint(b, int64(len(m.header)))
	for _, name := range slices.Sorted(maps.Keys(m.header)) {
		b = AppendField(b, name)
		b = binary.AppendVarint(b, int64(len(m.header[name])))
		for _, value := range m.header[name] {
			b = AppendField(b, value)
		}
	}
	return AppendSum(AppendField(b, m.body))
}

func decode(b []byte) (message, error) {
	r := NewSummedReader(b)
	m := message{method: r.Text(), url: r.Text(), host: r.Text(), header: http.Header{}}
	for range r.Count() {
		name := r.Text()
		var values []string
		for range r.Count() {
			values = append(values, r.Text())
		}
		m.header[name] = values
	}
	m.body = r.Bytes()
	return m, r.Err()
}
