package policyfile_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/steady/steady"
	"github.com/steady/steady/policyfile"
)

var wordStart = regexp.MustCompile(`([a-z])([A-Z])`)

// dataFields maps a key such as "retry.base_delay" to its field's index in
// steady.Policy, for every field that is not a function.
func dataFields() map[string][]int {
	fields := map[string][]int{}
	var walk func(reflect.Type, string, []int)
	walk = func(t reflect.Type, prefix string, index []int) {
		for _, f := range reflect.VisibleFields(t) {
			key := prefix + strings.ToLower(wordStart.ReplaceAllString(f.Name, "${1}_$2"))
			switch at := slices.Concat(index, f.Index); {
			case f.Type.Kind() == reflect.Struct:
				walk(f.Type, key+".", at)
			case f.Type.Kind() != reflect.Func:
				fields[key] = at
			}
		}
	}
	walk(reflect.TypeFor[steady.Policy](), "", nil)
	return fields
}

func loadSchema(t *testing.T) *jsonschema.Resolved {
	data, err := os.ReadFile("schema.json")
	require.NoError(t, err)
	var schema jsonschema.Schema
	require.NoError(t, json.Unmarshal(data, &schema))
	resolved, err := schema.Resolve(nil)
	require.NoError(t, err)
	return resolved
}

// agree checks that the schema and Parse both take a JSON text, or both refuse it.
func agree(t *testing.T, schema *jsonschema.Resolved, text string) (steady.Config, bool) {
	var tree any
	require.NoError(t, json.Unmarshal([]byte(text), &tree))
	config, err := policyfile.Parse([]byte(text))
	schemaErr := schema.Validate(tree)
	assert.Equal(t, err == nil, schemaErr == nil, "%s\nParse: %v\nschema: %v", text, err, schemaErr)
	return config, err == nil
}

func TestEveryFieldAgreesWithTheSchema(t *testing.T) {
	samples := strings.Split(`3|0|-1|0.5|1.5|"off"|"OFF"|false|true|null|""|"2s"|"1m 30S"|"0s"|"1d"|"4MiB"|"4 mb"|"4M"|"0MB"|`+
		`"full"|"Equal"|"decorrelated"|"none"|"inject"|"caller"|"Read_Only"|"low"|"HIGH"|"X-Key"|[]|[503]|[99]|[600]|["https://b.test"]|["b.test"]|{}`, "|")
	schema := loadSchema(t)
	for key, index := range dataFields() {
		accepted := false
		for _, text := range samples {
			for _, name := range slices.Backward(strings.Split(key, ".")) {
				text = fmt.Sprintf("{%q: %s}", name, text)
			}
			config, ok := agree(t, schema, `{"hosts": {"a.test": `+text+`}}`)
			if !ok {
				continue
			}
			accepted = true
			policy := config.Hosts["a.test"]
			field := reflect.ValueOf(&policy).Elem().FieldByIndex(index)
			assert.False(t, field.IsZero(), "%s did not set its field", text)
			field.SetZero()
			assert.Zero(t, policy, "%s set another field", text)
		}
		assert.True(t, accepted, "no file can set %s", key)
	}
}

func TestStructureAgreesWithTheSchema(t *testing.T) {
	schema := loadSchema(t)
	for _, text := range []string{
		`{}`, `[]`, `{"$schema": "s.json", "x-a": [1], "default": {"retry": null}, "hosts": null}`, `{"other": 1}`,
		`{"default": {"other": 1}}`, `{"default": {"retry": {"other": 1}}}`, `{"default": {"breaker": "off"}}`,
		`{"hosts": {"https://a.test": {}}}`, `{"hosts": {"*.a.test:8443": null, "[::1]:80": {}}}`,
		`{"routes": {"POST a.test:8443/b/{id}": {"priority": "high"}, "/c/": null}, "override": {"retry": {"attempts": "off"}}}`,
		`{"routes": {"a.test": {}}}`, `{"routes": {"post /a": {}}}`, `{"routes": {"https://a.test/b": {}}}`, `{"override": {"other": 1}}`,
	} {
		agree(t, schema, text)
	}
	var tree any
	require.NoError(t, yaml.Unmarshal([]byte(fullText(t)), &tree))
	assert.NoError(t, schema.Validate(tree))
}

func TestSchemaAndManualListEveryField(t *testing.T) {
	var inSchema []string
	var walk func(*jsonschema.Schema, string)
	walk = func(s *jsonschema.Schema, prefix string) {
		for name, property := range s.Properties {
			assert.NotEmpty(t, property.Description, prefix+name)
			if walk(property, prefix+name+"."); property.Properties == nil {
				inSchema = append(inSchema, prefix+name)
			}
		}
	}
	walk(loadSchema(t).Schema().Definitions["policy"], "")
	keys := slices.Collect(maps.Keys(dataFields()))
	assert.ElementsMatch(t, keys, inSchema)

	manual, err := os.ReadFile("../docs/policy.md")
	require.NoError(t, err)
	for _, key := range keys {
		assert.Contains(t, string(manual), "| `"+key+"` |")
	}
}
