package record

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/outbox/driver"
)

func FuzzRoundTrip(f *testing.F) {
	f.Add("POST", "https://me:pw@API.test:8443/a%2Fb?q=\xff", "x-name", "caf\xe9", "\x00body")
	f.Add("", "http://[::1%25eth0]/", "Idempotency-Key", " k ", "")
	f.Add("PUT", "http://a.test", "A", "b", strings.Repeat("x", largeBody+1))
	codec, err := NewCodec("Idempotency-Key", 1<<20, [][]byte{make([]byte, 32)})
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, method, url, name, value, body string) {
		in, err := http.NewRequest(method, url, strings.NewReader(body))
		if err != nil {
			return
		}
		in.Header[name] = []string{value, value}
		rec, err := codec.Capture(in, "label", nil)
		if err != nil {
			return
		}
		e := driver.Entry{Lane: rec.Lane, Key: rec.Key, Request: rec.Request, BodySize: int64(len(rec.Body))}
		out, err := codec.Request(t.Context(), e)
		require.NoError(t, err)
		got, _ := io.ReadAll(out.Body)
		if rec.Body != nil {
			got, _ = codec.Body(e, rec.Body)
		}
		assert.EqualValues(t, len(body), out.ContentLength)
		assert.Equal(t,
			[]string{in.Method, in.URL.Host, in.URL.RequestURI(), in.URL.User.String(), body, rec.Key},
			[]string{out.Method, out.URL.Host, out.URL.RequestURI(), out.URL.User.String(), string(got), out.Header.Get("Idempotency-Key")})
		if !strings.EqualFold(name, "Idempotency-Key") {
			assert.Equal(t, in.Header[name], out.Header[name])
		}
	})
}

// The sum is made right, so that the input reaches the parser.
func FuzzDecode(f *testing.F) {
	seed := message{method: "POST", url: "http://a", header: http.Header{"A": {"b", "c"}}, body: []byte("x")}.encode()
	f.Add(seed[:len(seed)-4])
	f.Add([]byte("\x00\x00\x00\xfe\xff\xff\xff\x0f"))
	f.Fuzz(func(t *testing.T, b []byte) {
		m, err := decode(AppendSum(b))
		if err != nil {
			require.ErrorIs(t, err, driver.ErrDamaged)
			return
		}
		again, err := decode(m.encode())
		require.NoError(t, err)
		assert.Equal(t, m, again)
	})
}

func TestSealedPayloadCannotBeMoved(t *testing.T) {
	codec, err := NewCodec("Idempotency-Key", 1, [][]byte{make([]byte, 16)})
	require.NoError(t, err)
	lane := driver.Lane{Host: "a.test", Label: "acme", Seal: codec.sealName}
	pack := func() (request, body []byte) {
		return codec.pack(lane, "k", message{method: "PUT", url: "http://a.test", body: make([]byte, largeBody+1)})
	}
	request, body := pack()
	e := driver.Entry{Lane: lane, Key: "k", Request: request, BodySize: int64(len(body))}
	_, err = codec.Body(e, body)
	require.NoError(t, err)
	for _, move := range []func(*driver.Entry){
		func(e *driver.Entry) { e.Key = "other" },
		func(e *driver.Entry) { e.Lane.Host = "b.test" },
		func(e *driver.Entry) { e.Lane.Label = "" },
		func(e *driver.Entry) { e.Lane.Seal = "" },
		func(e *driver.Entry) { e.Request, _ = pack() },
	} {
		moved := e
		move(&moved)
		_, err := codec.Body(moved, body)
		assert.ErrorIs(t, err, driver.ErrDamaged)
	}
}
