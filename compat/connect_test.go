package compat

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

type text = wrapperspb.StringValue

const procedure = "/compat.Echo/Say"

func connectClient(t *testing.T, transport *steady.Transport, url string, options ...connect.ClientOption) *connect.Client[text, text] {
	err := transport.Configure(steady.Config{Default: steady.Policy{
		Idempotency: steady.Idempotency{Mode: steady.CallerKey},
	}})
	require.NoError(t, err)
	httpClient := &http.Client{Transport: transport}
	return connect.NewClient[text, text](httpClient, url+procedure, options...)
}

// repeatable is the context of a call that may run twice.
func repeatable(t *testing.T) context.Context {
	ctx := quick(t)
	ctx = steady.WithPolicy(ctx, steady.Policy{Idempotency: steady.Idempotency{Mode: steady.InjectKey}})
	return ctx
}

func say(ctx context.Context, t *testing.T, client *connect.Client[text, text], words string) error {
	reply, err := client.CallUnary(ctx, connect.NewRequest(wrapperspb.String(words)))
	if err == nil {
		assert.Equal(t, words, reply.Msg.GetValue())
	}
	return err
}

var (
	noSideEffects = connect.WithIdempotency(connect.IdempotencyNoSideEffects)

	connectEcho = connect.NewUnaryHandler(procedure, func(_ context.Context, req *connect.Request[text]) (*connect.Response[text], error) {
		return connect.NewResponse(req.Msg), nil
	}, noSideEffects)

	connectUnavailable = connect.NewUnaryHandler(procedure, func(context.Context, *connect.Request[text]) (*connect.Response[text], error) {
		return nil, connect.NewError(connect.CodeUnavailable, errors.New("try later"))
	}, noSideEffects)

	connectBidi = connect.NewBidiStreamHandler(procedure, func(_ context.Context, stream *connect.BidiStream[text, text]) error {
		for {
			msg, err := stream.Receive()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			if err := stream.Send(msg); err != nil {
				return err
			}
		}
	})

	protocols = map[string][]connect.ClientOption{"connect": nil, "grpc": {connect.WithGRPC()}, "grpc-web": {connect.WithGRPCWeb()}}
)

func assertUnavailable(t *testing.T, err error) {
	var typed *connect.Error
	require.ErrorAs(t, err, &typed)
	assert.Equal(t, connect.CodeUnavailable, typed.Code())
	assert.Equal(t, "try later", typed.Message())
}

// http2Server runs its steps before a request's body has ended.
func http2Server(t *testing.T, steps ...http.Handler) (*steadytest.Server, *steady.Transport) {
	srv := steadytest.Options{HTTP2: true, Stream: true}.NewServer(t, steps...)
	return srv, &steady.Transport{Base: srv.Transport()}
}

func TestConnect(t *testing.T) {
	c := contract{ok: connectEcho, unavailable: connectUnavailable, typed: assertUnavailable}
	c.call = func(t *testing.T, transport *steady.Transport, url string) error {
		return say(repeatable(t), t, connectClient(t, transport, url), "tea")
	}
	t.Run("POST", c.run)
	c.call = func(t *testing.T, transport *steady.Transport, url string) error {
		return say(quick(t), t, connectClient(t, transport, url, connect.WithHTTPGet(), noSideEffects), "tea")
	}
	t.Run("GET", c.run)
}

func TestConnectOtherCallsRunOnce(t *testing.T) {
	srv := steadytest.NewServer(t, steadytest.Status(429), connectUnavailable)
	assertUnavailable(t, say(quick(t), t, connectClient(t, newTransport(t), srv.URL), "tea"))
	assertOneCall(t, srv, 2)
}

func TestConnectReplyTooLargeRunsOnce(t *testing.T) {
	srv := steadytest.NewServer(t, connect.NewUnaryHandler(procedure, func(_ context.Context, req *connect.Request[text]) (*connect.Response[text], error) {
		return connect.NewResponse(req.Msg), nil
	}, connect.WithSendMaxBytes(1)))
	err := say(quick(t), t, connectClient(t, newTransport(t), srv.URL), "tea")
	assert.Equal(t, connect.CodeResourceExhausted, connect.CodeOf(err))
	assertOneCall(t, srv, 1)
}

// connect-go's GetBody rewinds the one reader that the last attempt may still use.
func TestConnectRetryAfterAnEarlyAnswerIsWhole(t *testing.T) {
	words := strings.Repeat("tea ", 1<<19)
	for name, options := range protocols {
		t.Run(name, func(t *testing.T) {
			srv, transport := http2Server(t, steadytest.Times(attempts-1, steadytest.Status(503)), connectEcho)
			require.NoError(t, say(repeatable(t), t, connectClient(t, transport, srv.URL, options...), words))
			assertOneCall(t, srv, attempts)
		})
	}
}

func TestConnectGRPCErrorsComeUnderA200(t *testing.T) {
	srv, transport := http2Server(t, connectUnavailable)
	assertUnavailable(t, say(repeatable(t), t, connectClient(t, transport, srv.URL, connect.WithGRPC()), "tea"))
	assertOneCall(t, srv, 1)
}

func TestConnectBidirectionalStream(t *testing.T) {
	for name, tt := range map[string]struct {
		ctx    func(*testing.T) context.Context
		faults []http.Handler
	}{
		"healthy":      {ctx: quick},
		"after a 429":  {quick, []http.Handler{steadytest.Status(429)}},
		"after faults": {repeatable, []http.Handler{steadytest.Status(503), steadytest.Reset()}},
	} {
		for protocol, options := range protocols {
			t.Run(name+"/"+protocol, func(t *testing.T) {
				srv, transport := http2Server(t, append(tt.faults, connectBidi)...)
				stream := connectClient(t, transport, srv.URL, options...).CallBidiStream(tt.ctx(t))

				for _, word := range []string{"tea", "milk", "sugar"} {
					require.NoError(t, stream.Send(wrapperspb.String(word)))
					reply, err := stream.Receive()
					require.NoError(t, err)
					assert.Equal(t, word, reply.GetValue())
				}

				require.NoError(t, stream.CloseRequest())
				_, err := stream.Receive()
				require.ErrorIs(t, err, io.EOF)
				require.NoError(t, stream.CloseResponse())
				assertOneCall(t, srv, len(tt.faults)+1)
			})
		}
	}
}

func TestConnectStreamToAFailingServerEnds(t *testing.T) {
	for name, step := range map[string]http.Handler{"503": steadytest.Status(503), "reset": steadytest.Reset()} {
		t.Run(name, func(t *testing.T) {
			srv, transport := http2Server(t, step)
			ctx := repeatable(t)
			stream := connectClient(t, transport, srv.URL).CallBidiStream(ctx)

			_ = stream.Send(wrapperspb.String("tea")) // Receive has the error
			_, err := stream.Receive()

			require.ErrorAs(t, err, new(*connect.Error))
			assert.Error(t, stream.Send(wrapperspb.String("milk")))
			assert.NoError(t, ctx.Err())
			assertOneCall(t, srv, attempts)
			_ = stream.CloseResponse()
		})
	}
}

func TestConnectClientStreamIsReplayed(t *testing.T) {
	join := connect.NewClientStreamHandler(procedure, func(_ context.Context, stream *connect.ClientStream[text]) (*connect.Response[text], error) {
		var words []string
		for stream.Receive() {
			words = append(words, stream.Msg().GetValue())
		}
		return connect.NewResponse(wrapperspb.String(strings.Join(words, " "))), stream.Err()
	})
	srv := steadytest.NewServer(t, steadytest.Lose(join), join)
	stream := connectClient(t, newTransport(t), srv.URL).CallClientStream(repeatable(t))

	require.NoError(t, stream.Send(wrapperspb.String("tea")))
	require.NoError(t, stream.Send(wrapperspb.String("milk")))
	reply, err := stream.CloseAndReceive()

	require.NoError(t, err)
	assert.Equal(t, "tea milk", reply.Msg.GetValue())
	assertOneCall(t, srv, 2)
}

func TestConnectServerStream(t *testing.T) {
	taken := make(chan struct{})
	twice := connect.NewServerStreamHandler(procedure, func(ctx context.Context, req *connect.Request[text], stream *connect.ServerStream[text]) error {
		err := stream.Send(req.Msg)
		select {
		case <-taken:
		case <-ctx.Done():
		}
		return errors.Join(err, stream.Send(req.Msg))
	})
	srv := steadytest.NewServer(t, steadytest.Status(503), twice)

	stream, err := connectClient(t, newTransport(t), srv.URL).CallServerStream(repeatable(t), connect.NewRequest(wrapperspb.String("tea")))

	require.NoError(t, err)
	defer stream.Close()
	require.True(t, stream.Receive())
	close(taken)
	require.True(t, stream.Receive())
	assert.Equal(t, "tea", stream.Msg().GetValue())
	assert.False(t, stream.Receive())
	require.NoError(t, stream.Err())
	assertOneCall(t, srv, 2)
}
