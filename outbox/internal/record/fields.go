package record

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/steady/steady/outbox/driver"
)

const sumSize = crc32.Size

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// AppendField appends a length and that many bytes, which need not be text.
func AppendField[T string | []byte](b []byte, field T) []byte {
	return append(binary.AppendVarint(b, int64(len(field))), field...)
}

// AppendSum appends the CRC-32C of b.
func AppendSum(b []byte) []byte {
	return binary.BigEndian.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

// A Reader takes apart what AppendField and binary.AppendVarint wrote.
// After a fault it returns zero values, and Err reports ErrDamaged.
type Reader struct {
	rest []byte
	bad  bool
}

// NewReader reads b.
func NewReader(b []byte) *Reader { return &Reader{rest: b} }

// NewSummedReader reads b, which must end in the sum that AppendSum gave it.
func NewSummedReader(b []byte) *Reader {
	n := len(b) - sumSize
	if n < 0 || crc32.Checksum(b[:n], castagnoli) != binary.BigEndian.Uint32(b[n:]) {
		return &Reader{bad: true}
	}
	return NewReader(b[:n])
}

// Int reads a number.
func (r *Reader) Int() int64 {
	v, n := binary.Varint(r.rest)
	if n <= 0 {
		*r = Reader{bad: true}
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

// Count reads the number of things that follow, each at least a byte long.
func (r *Reader) Count() int {
	n := r.Int()
	if n < 0 || n > int64(len(r.rest)) {
		*r = Reader{bad: true}
		return 0
	}
	return int(n)
}

// Bytes reads a field without copying it.
func (r *Reader) Bytes() []byte {
	n := r.Count()
	field := r.rest[:n:n]
	r.rest = r.rest[n:]
	return field
}

// Text reads a field.
func (r *Reader) Text() string { return string(r.Bytes()) }

// More reports whether there is input left.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Err is ErrDamaged unless the input was read exactly to its end.
func (r *Reader) Err() error {
	if r.bad || len(r.rest) > 0 {
		return driver.ErrDamaged
	}
	return nil
}
