package sandbox

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

const loopback = "127.0.0.1"

var portsHandedOut sync.Map

// FreePort finds an unused loopback port. It looks below the ephemeral range, so that no outgoing
// connection takes the port before its server starts, or while that server restarts.
func FreePort() (int, error) {
	const first, count, attempts = 15000, 15000, 100
	var err error
	for range attempts {
		port := first + rand.IntN(count)
		if _, taken := portsHandedOut.LoadOrStore(port, true); taken {
			continue
		}
		var listener net.Listener
		if listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", loopbackAddress(port)); err == nil {
			return port, listener.Close()
		}
	}
	return 0, fmt.Errorf("no free port in %d attempts: %w", attempts, err)
}

func loopbackAddress(port int) string { return fmt.Sprintf("%s:%d", loopback, port) }

func loopbackURL(scheme string, port int) string { return scheme + "://" + loopbackAddress(port) }
