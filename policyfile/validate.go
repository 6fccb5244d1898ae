package policyfile

import (
	"cmp"
	"errors"
	"sort"

	"github.com/steady/steady"
)

// validate leaves the rules to package steady. When that refuses the document,
// it asks again about parts of it, to find the place to blame.
func (d document) validate() error {
	if d.check() == nil {
		return nil
	}
	if (document{def: d.def}).check() != nil {
		return d.def.blame(func(b block) document { return document{def: b} })
	}
	i := sort.Search(len(d.hosts), func(i int) bool { return document{d.def, d.hosts[:i+1]}.check() != nil })
	return d.hosts[i].blame(func(b block) document { return document{d.def, append(d.hosts[:i:i], b)} })
}

func (d document) check() error {
	return new(steady.Transport).Configure(d.config())
}

// blame finds the setting that completes the error of with(b), or else blames
// b's own key. Settings are not judged one by one, as one may be valid only
// beside another.
func (b block) blame(with func(block) document) error {
	err, at := with(b).check(), b.place
	for i, s := range b.settings {
		start := b
		start.settings = b.settings[:i]
		if other := with(start).check(); other != nil && other.Error() == err.Error() {
			break
		}
		at = s.place
	}
	return at.errorf("%w", cmp.Or(errors.Unwrap(err), err)) // without its "steady:"
}
