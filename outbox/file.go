package outbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/steady/steady/outbox/internal/record"
)

// ErrLocked is Open's answer when another process, or another Outbox, has the file open.
var ErrLocked = errors.New("the file is in use by another process or Outbox")

var errForeign = errors.New("not an outbox file")

// lockWait lets a process that is just exiting give up the file.
const lockWait = 500 * time.Millisecond

// openFile opens or creates a file of the current format.
func openFile(path string) (db *bbolt.DB, err error) {
	err = guard(func() error {
		if info, err := os.Stat(path); err == nil && info.Size() > 0 {
			if err := inspect(path); err != nil {
				return err
			}
		}
		if db, err = openBolt(path, false); err != nil {
			return err
		}
		return initialize(db)
	})
	if err != nil {
		if db != nil {
			_ = db.Close()
		}
		return nil, fmt.Errorf("outbox: opening %s: %w", path, err)
	}
	return db, nil
}

func openBolt(path string, readOnly bool) (*bbolt.DB, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: readOnly, Timeout: lockWait, FreelistType: bbolt.FreelistMapType})
	var pathErr *fs.PathError
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, ErrLocked
	case err != nil && !errors.As(err, &pathErr) && readOnly:
		return nil, fmt.Errorf("%w, or a damaged one: %w", errForeign, err)
	case pathErr != nil && pathErr.Op == "write":
		// A new file is four pages. If the disk took only some, the next Open would refuse them.
		if info, err := os.Stat(path); err == nil && info.Size() < 4*int64(os.Getpagesize()) {
			_ = os.Truncate(path, 0)
		}
	}
	return db, err
}

// inspect looks at a file without writing to it, and without reading pages that it may lack.
func inspect(path string) error {
	db, err := openBolt(path, true)
	if err != nil {
		return err
	}
	defer db.Close()
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	return db.View(func(tx *bbolt.Tx) error {
		if info.Size() < tx.Size() {
			return fmt.Errorf("the file is cut short: it has %d bytes of %d", info.Size(), tx.Size())
		}
		meta := tx.Bucket(metaBucket)
		if meta == nil {
			// With no bucket at all, it is a file whose creation was interrupted.
			return tx.ForEach(func([]byte, *bbolt.Bucket) error { return errForeign })
		}
		switch format, _ := strconv.Atoi(string(meta.Get(formatKey))); {
		case format > record.Format:
			return fmt.Errorf("the file has format %d, newer than the %d that this release reads", format, record.Format)
		case format != record.Format:
			return errForeign
		}
		return nil
	})
}

// initialize makes an outbox of a file that has nothing in it.
func initialize(db *bbolt.DB) error {
	var done bool
	err := db.View(func(tx *bbolt.Tx) error {
		done = tx.Bucket(metaBucket) != nil
		return nil
	})
	if done || err != nil {
		return err
	}
	// Neither of these works on every file system. The first matters if the caller made the
	// file, and the second keeps its name through a power cut.
	_ = os.Chmod(db.Path(), 0o600)
	if dir, err := os.Open(filepath.Dir(db.Path())); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
	return db.Update(func(tx *bbolt.Tx) error {
		for _, name := range [][]byte{metaBucket, stateBucket, requestsBucket, dueBucket, keysBucket} {
			if _, err := tx.CreateBucket(name); err != nil {
				return err
			}
		}
		return tx.Bucket(metaBucket).Put(formatKey, []byte(strconv.Itoa(record.Format)))
	})
}

// guard turns into an error the panic, or the fault, with which bbolt meets a damaged page.
func guard(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the file is damaged: %v", p)
		}
	}()
	return f()
}
