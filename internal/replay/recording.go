package replay

import "os"

// recording is bytes in memory, and then in a temporary file.
type recording struct {
	memLimit, spoolLimit int64

	size   int64
	mem    []byte
	spool  *os.File
	linked bool // spool still has a name
}

// write reports false if p cannot be kept. The upload does not depend on that.
func (r *recording) write(p []byte) bool {
	n := int(min(int64(len(p)), r.memLimit-int64(len(r.mem))))
	if need := len(r.mem) + n; need > cap(r.mem) { // append's smaller steps would leave more garbage
		r.mem = append(make([]byte, 0, min(int64(max(need, 2*cap(r.mem))), r.memLimit)), r.mem...)
	}
	r.mem = append(r.mem, p[:n]...)
	r.size += int64(len(p))
	if n == len(p) {
		return true
	}
	if r.size-int64(len(r.mem)) > r.spoolLimit {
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
	_, err := r.spool.Write(p[n:])
	return err == nil
}

func (r *recording) readAt(p []byte, offset int64) (int, error) {
	inMem := int64(len(r.mem))
	if offset < inMem {
		return copy(p, r.mem[offset:]), nil
	}
	return r.spool.ReadAt(p[:min(int64(len(p)), r.size-offset)], offset-inMem)
}

func (r *recording) discard() {
	if r.spool != nil {
		r.spool.Close()
		if r.linked {
			os.Remove(r.spool.Name())
		}
	}
	*r = recording{}
}
