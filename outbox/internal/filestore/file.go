package filestore

import (
	"cmp"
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
)

// ErrLocked is exported and documented by package outbox.
var ErrLocked = errors.New("the file is in use by another process or Outbox")

var errForeign = errors.New("not an outbox file")

// lockWait lets a process that is just exiting give up the file.
const lockWait = 500 * time.Millisecond

// A Mode is what Open may do to the file.
type Mode int

// The modes.
const (
	Create   Mode = iota // create or upgrade it
	Existing             // change entries, in the format that it has
	ReadOnly
)

func openFile(path string, mode Mode) (db *bbolt.DB, err error) {
	err = guard(func() error {
		info, err := os.Stat(path)
		empty := err != nil || info.Size() == 0
		if !empty {
			if empty, err = inspect(path); err != nil {
				return err
			}
		}
		if empty && mode != Create {
			return cmp.Or(err, errForeign)
		}
		if db, err = openBolt(path, mode == ReadOnly); err != nil || mode != Create {
			return err
		}
		return upgrade(db)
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
// It is empty if its creation was interrupted.
func inspect(path string) (empty bool, err error) {
	db, err := openBolt(path, true)
	if err != nil {
		return false, err
	}
	defer db.Close()
	info, err := os.Stat(path)
	if err != nil {
		return false, err
	}
	err = db.View(func(tx *bbolt.Tx) error {
		if info.Size() < tx.Size() {
			return fmt.Errorf("the file is cut short: it has %d bytes of %d", info.Size(), tx.Size())
		}
		empty = tx.Bucket(metaBucket) == nil
		switch version := formatOf(tx); {
		case empty:
			return tx.ForEach(func([]byte, *bbolt.Bucket) error { return errForeign })
		case version > format:
			return fmt.Errorf("the file has format %d, newer than the %d that this release reads", version, format)
		case version < 1:
			return errForeign
		}
		return nil
	})
	return empty, err
}

// formatOf is zero for a file that is not an outbox.
func formatOf(tx *bbolt.Tx) int {
	version, _ := strconv.Atoi(string(get(tx, metaBucket, formatKey)))
	return version
}

// upgrade gives a new file, or one of format 1, the buckets that it lacks.
// The entries of format 1 are valid as they are, and have only to be indexed.
func upgrade(db *bbolt.DB) error {
	var version int
	err := db.View(func(tx *bbolt.Tx) error {
		version = formatOf(tx)
		return nil
	})
	if version == format || err != nil {
		return err
	}
	if version == 0 {
		// Neither of these works on every file system. The first matters if the caller made the
		// file, and the second keeps its name through a power cut.
		_ = os.Chmod(db.Path(), 0o600)
		if dir, err := os.Open(filepath.Dir(db.Path())); err == nil {
			_ = dir.Sync()
			_ = dir.Close()
		}
	}
	return db.Update(func(tx *bbolt.Tx) error {
		for _, name := range buckets {
			if _, err := tx.CreateBucketIfNotExists(name); err != nil {
				return err
			}
		}
		return tx.Bucket(metaBucket).Put(formatKey, []byte(strconv.Itoa(format)))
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
