package replay

import (
	"os"

	"github.com/steady/steady/internal/memory"
)

// A recording grows by chunks, which leaves no garbage. The first is smaller, since most bodies are.
const firstChunk, chunk = 2 << 10, 32 << 10

// recording is bytes in memory, and then in a temporary file.
type recording struct {
	memLimit, spoolLimit int64
	budget               *memory.Budget

	size           int64
	chunks         [][]byte
	inMem, charged int64 // the length of the chunks, and their capacity
	spool          *os.File
	linked         bool // spool still has a name
}

// write reports false if p cannot be kept. The upload does not depend on that.
func (r *recording) write(p []byte) bool {
	for len(p) > 0 && r.spool == nil && (r.inMem < r.charged || r.grow()) {
		last := &r.chunks[len(r.chunks)-1]
		n := min(len(p), cap(*last)-len(*last))
		*last, p = append(*last, p[:n]...), p[n:]
		r.inMem, r.size = r.inMem+int64(n), r.size+int64(n)
	}
	if len(p) == 0 {
		return true
	}
	r.size += int64(len(p))
	if r.size-r.inMem > r.spoolLimit {
		return false
	}
	if r.spool == nil {
		var err error
		if r.spool, err = os.CreateTemp("", "steady-spool-"); err != nil {
			return false
		}
		// Where an open file can lose its name, not even a crash leaves it behind.
		r.linked = os.Remove(r.spool.Name()) != nil
	}
	_, err := r.spool.Write(p)
	return err == nil
}

func (r *recording) grow() bool {
	size := int64(chunk)
	if len(r.chunks) == 0 {
		size = firstChunk
	}
	size = min(size, r.memLimit-r.charged)
	if size == 0 || !r.budget.Take(size, r.memLimit) {
		return false
	}
	r.chunks, r.charged = append(r.chunks, make([]byte, 0, size)), r.charged+size
	return true
}

func (r *recording) readAt(p []byte, offset int64) (int, error) {
	switch {
	case offset >= r.inMem:
		return r.spool.ReadAt(p[:min(int64(len(p)), r.size-offset)], offset-r.inMem)
	case offset < firstChunk:
		return copy(p, r.chunks[0][offset:]), nil
	}
	offset -= firstChunk
	return copy(p, r.chunks[1+offset/chunk][offset%chunk:]), nil
}

func (r *recording) discard() {
	if r.spool != nil {
		r.spool.Close()
		if r.linked {
			os.Remove(r.spool.Name())
		}
	}
	r.budget.Give(r.charged)
	*r = recording{}
}
