package record

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func FuzzRoundTrip(f *testing.F) {
	f.Add("POST", "https://me:pw@API.test:8443/a%2Fb?q=\xff", "x-name", "caf\xe9", "\x00body")
	f.Add("", "http://[::1%25eth0]/", "Idempotency-Key", " k ", "")
	codec, err := NewCodec("Idempotency-Key", 1<<20, [][]byte{make([]byte, 32)})
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, method, url, name, value, body string) {
		in, err := http.NewRequest(method, url, strings.NewReader(body))
		if err != nil {
			return
		}
		in.Header[name] = []string{value, value}
		rec, _, err := codec.Capture(in)
		if err != nil {
			return
		}
		out, err := codec.Request(t.Context(), rec)
		require.NoError(t, err)
		got, _ := io.ReadAll(out.Body)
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
			require.ErrorIs(t, err, ErrDamaged)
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
	rec := codec.pack("a.test", "k", message{method: "GET", url: "http://a.test"})
	for _, moved := range []Record{{rec.Lane, "other", rec.Payload}, {"b" + rec.Lane, rec.Key, rec.Payload}, {"a.test", rec.Key, rec.Payload}} {
		_, err := codec.Request(t.Context(), moved)
		assert.ErrorIs(t, err, ErrDamaged)
	}
}
