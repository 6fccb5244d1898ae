// Package compat has only tests: they put steady under real SDKs, with the
// recipes of docs/sdks.md.
package compat
