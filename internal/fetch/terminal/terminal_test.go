package terminal_test

import (
	"encoding/json"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/internal/fetch/terminal"
)

const hostile = "é日本\x1b[2J\u009b\x7f\u202e\ta\r\n"

func TestLine(t *testing.T) {
	assert.Equal(t, `é日本\x1b[2J\u009b\x7f\u202e\ta\r\n`+"\ufffd", terminal.Line(hostile+"\x9b"))
}

func TestCopyKeepsLinesAndCharactersThatArriveInPieces(t *testing.T) {
	var out strings.Builder
	require.NoError(t, terminal.Copy(&out, iotest.OneByteReader(strings.NewReader(hostile))))
	assert.Equal(t, `é日本\x1b[2J\u009b\x7f\u202e`+"\ta\n", out.String())
}

func TestCopyReportsABrokenSource(t *testing.T) {
	var out strings.Builder
	err := terminal.Copy(&out, io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF)))
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.Equal(t, "half", out.String())
}

func TestJSONWriterChangesNoValue(t *testing.T) {
	var out strings.Builder
	require.NoError(t, json.NewEncoder(terminal.JSONWriter{W: &out}).Encode(hostile))
	assert.Equal(t, `"é日本\u001b[2J\u009b\u007f\u202e\ta\r\n"`+"\n", out.String())
	var back string
	require.NoError(t, json.Unmarshal([]byte(out.String()), &back))
	assert.Equal(t, hostile, back)
}
