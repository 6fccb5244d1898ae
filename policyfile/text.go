package policyfile

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"regexp"
	"unicode/utf16"
)

// toUTF8 returns data as UTF-8 with no byte-order mark. The YAML parser reports
// text that is cut in mid-character.
func toUTF8(data []byte) []byte {
	var order binary.ByteOrder
	switch whole := len(data)%2 == 0; {
	case whole && bytes.HasPrefix(data, []byte("\xff\xfe")):
		order = binary.LittleEndian
	case whole && bytes.HasPrefix(data, []byte("\xfe\xff")):
		order = binary.BigEndian
	default:
		return bytes.TrimPrefix(data, []byte("\ufeff"))
	}
	units := make([]uint16, len(data)/2-1)
	for i := range units {
		units[i] = order.Uint16(data[2+2*i:])
	}
	return []byte(string(utf16.Decode(units)))
}

var (
	yaml12 = regexp.MustCompile(`(?m)^(%YAML[ \t]+1\.)2\b`)

	// An escaped backslash is matched so that it does not start an escape.
	jsonSurrogates = regexp.MustCompile(`\\\\|(?:\\u[dD][89a-fA-F][[:xdigit:]]{2})+`)
)

// respell rewrites two valid forms that the YAML parser refuses, and keeps every
// line's number. The version makes no difference, as values are read from their
// text, and no valid value has a backslash that could be taken for an escape.
func respell(text []byte) []byte {
	text = yaml12.ReplaceAll(text, []byte("${1}1"))
	return jsonSurrogates.ReplaceAllFunc(text, func(escapes []byte) []byte {
		var decoded string
		if escapes[1] != 'u' || json.Unmarshal([]byte(`"`+string(escapes)+`"`), &decoded) != nil {
			return escapes
		}
		return []byte(decoded)
	})
}
