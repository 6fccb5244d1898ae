package pods

import (
	"io"
	"net"
	"net/netip"
)

// Balance starts a TCP balancer, which gives each connection to the next pod that
// accepts it, beginning with the first.
func Balance(pods []netip.AddrPort) (addr netip.AddrPort, stop func(), err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return addr, nil, err
	}
	go func() {
		for turn := 0; ; turn++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go forward(client, pods, turn)
		}
	}()
	return listener.Addr().(*net.TCPAddr).AddrPort(), func() { listener.Close() }, nil
}

func forward(client net.Conn, pods []netip.AddrPort, turn int) {
	defer client.Close()
	for i := range pods {
		pod, err := net.Dial("tcp", pods[(turn+i)%len(pods)].String())
		if err != nil {
			continue
		}
		go func() {
			_, _ = io.Copy(pod, client)
			pod.Close()
		}()
		_, _ = io.Copy(client, pod)
		return
	}
}
