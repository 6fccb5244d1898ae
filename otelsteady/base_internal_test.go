package otelsteady

import (
	"net/http"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
)

// Package steady does not export its own base, so this reads it by reflection.
func TestDefaultBaseIsTheTransportsOwn(t *testing.T) {
	transport := new(steady.Transport)
	transport.CloseIdleConnections() // makes the base
	own := reflect.ValueOf(transport).Elem().FieldByName("own")
	require.Equal(t, reflect.TypeFor[*http.Transport](), own.Type())

	ours := defaultBase()
	ours.CloseIdleConnections() // sets up HTTP/2, as it did above

	assert.Equal(t, settings((*http.Transport)(own.UnsafePointer())), settings(ours))
}

// settings has the exported fields. Of functions it shows only which are set.
func settings(base *http.Transport) map[string]any {
	all, v := map[string]any{}, reflect.ValueOf(base).Elem()
	for i := range v.NumField() {
		switch field := v.Type().Field(i); {
		case !field.IsExported():
		case field.Type.Kind() == reflect.Func, field.Name == "TLSNextProto":
			all[field.Name] = !v.Field(i).IsNil()
		default:
			all[field.Name] = v.Field(i).Interface()
		}
	}
	return all
}
