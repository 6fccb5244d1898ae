package main

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/steady/steady/internal/pods"
)

const (
	workers = 8
	length  = 6 * time.Second // for which calls are begun; those under way then run to their end
)

func working(w http.ResponseWriter, r *http.Request) {
	time.Sleep(20 * time.Millisecond)
	pods.Healthy(w, r)
}

type fault struct {
	name     string
	timeout  time.Duration
	firstPod http.HandlerFunc
	rolls    bool
}

// faults prints a table, with a cell for each client: the calls that succeeded, of those made.
func faults() error {
	fmt.Print("| Fault | Behind | Protocol |")
	for _, s := range subjects {
		fmt.Printf(" %s |", s.name)
	}
	fmt.Println("\n|---|---|---|---|---|---|")
	for _, f := range []fault{
		{name: "One pod answers 503", firstPod: pods.Unavailable},
		{name: "One pod hangs", firstPod: pods.Hung, timeout: time.Second},
		{name: "A rolling restart", firstPod: working, rolls: true},
	} {
		// The cells of a fault run together, each with pods of its own: they mostly wait.
		rows, errs := make([][]string, 4), make([]error, 4*len(subjects))
		var cells sync.WaitGroup
		for row := range rows {
			rows[row] = make([]string, len(subjects))
			for i, s := range subjects {
				cells.Go(func() { rows[row][i], errs[row*len(subjects)+i] = f.measure(s, row < 2, row%2 == 1) })
			}
		}
		cells.Wait()
		if err := errors.Join(errs...); err != nil {
			return err
		}
		for row, cells := range rows {
			fmt.Printf("| %s | %s | %s |", f.name, [...]string{"haproxy", "A records"}[row/2], protocol(row%2 == 1))
			for _, cell := range cells {
				fmt.Printf(" %s |", cell)
			}
			fmt.Println()
		}
	}
	return nil
}

func (f fault) measure(s subject, haproxy, http2 bool) (string, error) {
	cluster, err := pods.Start(3)
	if err != nil {
		return "", err
	}
	defer cluster.Close()
	for _, p := range cluster {
		p.Set(working)
	}
	cluster[0].Set(f.firstPod)
	addrs := cluster.Addrs()
	if haproxy {
		front, stop, err := startHAProxy(addrs)
		if err != nil {
			return "", err
		}
		defer stop()
		addrs = []netip.AddrPort{front}
	}
	_, url := dns.Publish(addrs...)
	load := &pods.Load{Client: s.client(http2, f.timeout), URL: url, Workers: workers}
	load.Run(1) // alone, so that every client begins on the first pod
	load.During(func() {
		if !f.rolls {
			time.Sleep(length)
			return
		}
		err = cluster.Roll(func() { time.Sleep(length / 6) })
	})
	return fmt.Sprintf("%d of %d", load.Calls()-load.Failed(), load.Calls()), err
}

// startHAProxy runs it in TCP mode, round robin, with no health checks: the bad pod accepts connections.
func startHAProxy(backends []netip.AddrPort) (addr netip.AddrPort, stop func(), err error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return addr, nil, err
	}
	defer listener.Close()
	socket, err := listener.File()
	if err != nil {
		return addr, nil, err
	}
	defer socket.Close()

	text := `global
	maxconn 256
listen pods
	bind fd@3
	mode tcp
	balance roundrobin
	retries 3
	option redispatch 1
	timeout connect 1s
	timeout client 1m
	timeout server 1m
`
	for i, backend := range backends {
		text += fmt.Sprintf("\tserver pod%d %s\n", i, backend)
	}
	config, err := os.CreateTemp("", "haproxy-*.cfg")
	if err != nil {
		return addr, nil, err
	}
	_, err = config.WriteString(text)
	cmd := exec.Command("haproxy", "-db", "-f", config.Name())
	cmd.ExtraFiles, cmd.Stderr = []*os.File{socket}, os.Stderr
	if err := errors.Join(err, config.Close(), cmd.Start()); err != nil {
		os.Remove(config.Name())
		return addr, nil, fmt.Errorf("starting haproxy: %w", err)
	}
	return listener.Addr().(*net.TCPAddr).AddrPort(), func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // it reports the kill
		os.Remove(config.Name())
	}, nil
}
