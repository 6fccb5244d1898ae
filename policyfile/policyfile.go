// Package policyfile reads a [steady.Config] from YAML or JSON.
//
//	default:
//	  retry: {attempts: 4, base_delay: 100ms, max_delay: 10s, jitter: full}
//	hosts:
//	  api.example.com:
//	    timeout: {attempt: 2s, total: 10s}
//	    idempotency: {mode: none}
//	  "*.internal":
//	    breaker: {failures: off}
//	routes:
//	  POST api.example.com/graphql:
//	    idempotency: {mode: read_only}
//	override:
//	  retry: {attempts: 2}
//
// A key is its field's name in snake case. A key that is left out inherits, and
// off stands for [steady.Off]. Fields that hold functions cannot be set from a
// file: set them on the result. The file schema.json, beside this package's
// source, is a JSON Schema for editors.
package policyfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/steady/steady"
)

const maxFileSize = 1 << 20

// Load reads the file at path, as [Parse] does. Its errors name the file.
func Load(path string) (steady.Config, error) {
	data, err := readFile(path)
	if err != nil {
		return steady.Config{}, fmt.Errorf("policyfile: %w", err)
	}
	return parse(path, data)
}

// Parse reads one YAML or JSON document of at most 1 MiB. The result is one that
// [steady.Config.Validate] accepts. An error names the line and the key of
// the mistake.
//
// An empty document is an error, since a file is empty for a moment while it is
// being saved. "{}" selects the built-in defaults.
func Parse(data []byte) (steady.Config, error) {
	return parse("", data)
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxFileSize+1))
}

func parse(file string, data []byte) (steady.Config, error) {
	if len(data) > maxFileSize {
		return steady.Config{}, inFile(file, errors.New("the file is larger than 1 MiB"))
	}
	text := respell(toUTF8(data))
	doc, err := decode(text)
	if err != nil {
		return steady.Config{}, inFile(file, blameForeignSyntax(err, text))
	}
	config := doc.config()
	if err := config.Validate(); err != nil {
		return steady.Config{}, inFile(file, doc.locate(err))
	}
	return config, nil
}

// document is what a file says, with the place where it says each thing.
type document struct {
	def, override block
	hosts, routes []block
}

// block is one policy.
type block struct {
	place
	key      string // of a host or a route
	settings []setting
}

// setting is one key and its value.
type setting struct {
	place
	apply func(*steady.Policy)
}

func (d document) config() steady.Config {
	return steady.Config{Default: d.def.policy(), Hosts: policies(d.hosts), Routes: policies(d.routes), Override: d.override.policy()}
}

func policies(blocks []block) map[string]steady.Policy {
	if len(blocks) == 0 {
		return nil
	}
	byKey := make(map[string]steady.Policy, len(blocks))
	for _, b := range blocks {
		byKey[b.key] = b.policy()
	}
	return byKey
}

func (b block) policy() (p steady.Policy) {
	for _, s := range b.settings {
		s.apply(&p)
	}
	return p
}

// locate gives an error of [steady.Config.Validate] the place of the key that it
// names, or else that of the policy.
func (d document) locate(err error) error {
	var bad *steady.ConfigError
	if !errors.As(err, &bad) {
		return err
	}
	blocks := map[string][]block{"Default": {d.def}, "Hosts": d.hosts, "Routes": d.routes, "Override": {d.override}}[bad.Section]
	i := slices.IndexFunc(blocks, func(b block) bool { return b.key == bad.Key })
	if i < 0 {
		return err
	}
	b := blocks[i]
	for _, s := range b.settings {
		key := strings.TrimPrefix(s.path, b.path+".")
		if strings.EqualFold(strings.ReplaceAll(key, "_", ""), bad.Field) {
			return s.errorf("%w", bad)
		}
	}
	return b.errorf("%w", bad)
}

func decode(data []byte) (doc document, err error) {
	root, err := readYAML(data)
	if err != nil {
		return doc, err
	}
	members, err := root.members()
	if err != nil {
		return doc, err
	}
	// A file that was cut after its first line must not undo every setting.
	written := root.isMapping() && len(members) == 0
	for _, m := range members {
		switch {
		case m.name == "default":
			doc.def, err = decodeBlock(m)
		case m.name == "hosts":
			doc.hosts, err = decodeEntries(m)
		case m.name == "routes":
			doc.routes, err = decodeEntries(m)
		case m.name == "override":
			doc.override, err = decodeBlock(m)
		case m.name == "$schema", strings.HasPrefix(m.name, "x-"):
			continue
		default:
			err = m.errorf(`unknown key: expected default, hosts, routes or override (keep anchors under a key that begins with "x-")`)
		}
		if err != nil {
			return doc, err
		}
		written = written || !m.isNull()
	}
	if !written {
		return doc, errors.New(`the file is empty: write "default: {}" for the built-in defaults`)
	}
	return doc, nil
}

func decodeEntries(v value) ([]block, error) {
	members, err := v.members()
	if err != nil {
		return nil, err
	}
	entries := make([]block, len(members))
	for i, m := range members {
		if entries[i], err = decodeBlock(m); err != nil {
			return nil, err
		}
		entries[i].key = m.name
	}
	return entries, nil
}

func decodeBlock(v value) (block, error) {
	settings, err := decodeSettings(v, policyFields)
	return block{place: v.place, settings: settings}, err
}

func decodeSettings(v value, fields []field) ([]setting, error) {
	if !v.isMapping() && !v.isNull() {
		return nil, v.errorf("expected a mapping with some of the keys %s", keys(fields))
	}
	members, err := v.members()
	if err != nil {
		return nil, err
	}
	var settings []setting
	for _, m := range members {
		i := slices.IndexFunc(fields, func(f field) bool { return f.key == m.name })
		if i < 0 {
			return nil, m.errorf("unknown key: expected one of %s", keys(fields))
		}
		more, err := fields[i].decode(m)
		if err != nil {
			return nil, err
		}
		settings = append(settings, more...)
	}
	return settings, nil
}
