package steadytest_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

// In a test, steadytest.NewServer(t, steps...) takes the place of both httptest
// and Script.
func ExampleScript() {
	orders := steadytest.Idempotent(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Println("order taken")
		w.WriteHeader(http.StatusCreated)
	}))
	srv := httptest.NewServer(steadytest.Script(steadytest.Lose(orders), orders))
	defer srv.Close()

	resp, err := steady.NewClient().Post(srv.URL, "text/plain", strings.NewReader("tea"))
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status, "replayed:", resp.Header.Get("Idempotent-Replayed"))
	// Output:
	// order taken
	// 201 Created replayed: true
}
