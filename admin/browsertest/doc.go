// Package browsertest tests the admin page in Chromium. It is a module of its own, so that
// users of the page do not depend on a browser's driver.
//
// To look at every view, wide and narrow, light and dark:
//
//	go test -run Newcomer -screenshots /some/dir
//
// Add -warmup 5m to let the plots fill first, as for docs/admin.png.
package browsertest
