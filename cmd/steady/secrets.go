package main

import (
	"encoding/base64"
	"net/http"
	"os"
	"strings"
	"unicode"

	"golang.org/x/net/http/httpguts"
)

// Each of these may instead be in a file, which the same name with _FILE gives.
const (
	envSealKeys = "STEADY_SEAL_KEYS"
	envPassword = "STEADY_ADMIN_PASSWORD"
	envHeader   = "STEADY_ADMIN_HEADER"
)

// secret returns the value of one of the variables above. No error here quotes a value.
func secret(name string) (string, error) {
	value, path := os.Getenv(name), os.Getenv(name+"_FILE")
	switch {
	case path == "":
		return value, nil
	case value != "":
		return "", usagef("both %s and %[1]s_FILE are set: keep one", name)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return "", usagef("%s_FILE names no file that can be read", name)
	}
	return strings.TrimRight(strings.TrimPrefix(string(data), "\ufeff"), "\r\n"), nil
}

func sealKeys() (keys [][]byte, err error) {
	text, err := secret(envSealKeys)
	for i, field := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		key, err := base64.StdEncoding.DecodeString(field)
		if n := len(key); err != nil || n != 16 && n != 24 && n != 32 {
			return nil, usagef("key %d of %s is not 16, 24 or 32 bytes in base64", i+1, envSealKeys)
		}
		keys = append(keys, key)
	}
	return keys, err
}

// loginHeader is what a login in front of the admin page wants, such as a token or a cookie.
func loginHeader() (http.Header, error) {
	text, err := secret(envHeader)
	if err != nil {
		return nil, err
	}
	header := http.Header{}
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		name, value, ok := strings.Cut(line, ":")
		if !ok || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, usagef(`%s must have lines such as "Authorization: Bearer TOKEN"`, envHeader)
		}
		header.Add(name, strings.TrimSpace(value))
	}
	return header, nil
}
