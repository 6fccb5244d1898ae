package policyfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"
)

// Aliases let a small file stand for an enormous one, so the walk counts what it
// visits: each node's text, and nodeCost for the node itself.
const (
	maxExpanded = 16 << 20
	nodeCost    = 8
	maxDepth    = 64
)

// The parser compares each %TAG directive with all before it.
const maxTagDirectives = 64

// value is a node of the file, with its alias resolved.
type value struct {
	place
	name     string // the key that holds it
	node     *yaml.Node
	expanded *int // shared by the whole walk
}

// readYAML returns the only document in data. Empty ones, as a stray "---"
// makes, do not count.
func readYAML(data []byte) (value, error) {
	root := value{node: &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}, expanded: new(int)}
	if bytes.Count(data, []byte("%TAG")) > maxTagDirectives {
		return root, fmt.Errorf("the file has more than %d %%TAG directives", maxTagDirectives)
	}
	loader, err := yaml.NewLoader(bytes.NewReader(data), yaml.WithPlugin(loaderlimits.New(loaderlimits.DepthValue(maxDepth))))
	if err != nil {
		return root, err
	}
	for {
		var doc yaml.Node
		if err := loader.Load(&doc); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return root, syntaxError(err, data)
		}
		next, err := root.visit(doc.Content[0], place{line: doc.Content[0].Line})
		switch {
		case err != nil:
			return root, err
		case next.isNull():
		case root.isNull():
			root = next
		default:
			return root, next.errorf("a second document: a file holds one")
		}
	}
}

func (v value) visit(node *yaml.Node, at place) (value, error) {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if *v.expanded += nodeCost + len(node.Value); *v.expanded > maxExpanded {
		return v, at.errorf("aliases expand the file past 16 MiB")
	}
	return value{place: at, node: node, expanded: v.expanded}, nil
}

func (v value) isNull() bool    { return v.node.ShortTag() == "!!null" }
func (v value) isMapping() bool { return v.node.Kind == yaml.MappingNode }

// text returns a scalar as it was typed, so that quotes make no difference.
func (v value) text() (string, error) {
	switch {
	case v.node.Kind != yaml.ScalarNode:
		return "", v.errorf("expected a single value")
	case v.isNull() || v.node.Value == "":
		return "", v.errorf("no value: give one, or leave the key out to inherit")
	case v.node.Style&yaml.TaggedStyle != 0 && !slices.Contains([]string{"!!str", "!!int", "!!float", "!!bool"}, v.node.ShortTag()):
		return "", v.errorf("the tag %s is not supported", quote(v.node.Tag))
	}
	return v.node.Value, nil
}

func (v value) items() ([]value, error) {
	if v.node.Kind != yaml.SequenceNode {
		return nil, v.errorf("expected a list, such as [a, b]")
	}
	items := make([]value, len(v.node.Content))
	for i, node := range v.node.Content {
		var err error
		if items[i], err = v.visit(node, place{node.Line, v.path}); err != nil {
			return nil, err
		}
	}
	return items, nil
}

// members returns a mapping's values, with those that "<<" merges in. Null has
// none: it is what remains when every line of a section is commented out.
func (v value) members() ([]value, error) {
	if v.isNull() {
		return nil, nil
	}
	var members []value
	err := v.collect(&members, map[string]bool{}, 0)
	return members, err
}

// collect appends the members whose names are not yet taken. A mapping's own
// keys win over merged ones, and earlier merges over later ones.
func (v value) collect(members *[]value, taken map[string]bool, depth int) error {
	if !v.isMapping() {
		return v.errorf("expected a mapping of keys to values")
	}
	if depth > maxDepth {
		return v.errorf("merges are circular, or nested more than %d deep", maxDepth)
	}
	var merged []value
	lines := map[string]int{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		line := pair[0].Line
		key, err := v.visit(pair[0], place{line, v.path})
		if err != nil {
			return err
		}
		if key.node.Kind != yaml.ScalarNode {
			return key.errorf("expected a name as the key")
		}
		name := key.node.Value
		m, err := v.visit(pair[1], v.child(name, line))
		if err != nil {
			return err
		}
		if first, repeated := lines[name]; repeated {
			return m.errorf("repeated key, first on line %d", first)
		}
		lines[name], m.name = line, name

		switch {
		case name == "<<" && m.node.Kind == yaml.SequenceNode:
			if merged, err = m.items(); err != nil {
				return err
			}
		case name == "<<":
			merged = []value{m}
		case !taken[name]:
			taken[name] = true
			*members = append(*members, m)
		}
	}
	for _, m := range merged {
		m.path = v.path
		if err := m.collect(members, taken, depth+1); err != nil {
			return err
		}
	}
	return nil
}
