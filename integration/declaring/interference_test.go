package declaring

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/topology"
)

func TestAnUnansweredDeclarationIsRepeated(t *testing.T) {
	t.Parallel()
	v := rig.NewVhost(t)
	var swallowed atomic.Bool
	client := testapp.DialStrict(t, filtered(t, v.URL, func(method []byte) bool {
		queueDeclare := []byte{0, 50, 0, 10}
		return !bytes.HasPrefix(method, queueDeclare) || swallowed.Swap(true)
	}))
	testapp.Declare(t, client, queues(topology.Queue{Name: "cache", Temporary: true}))
	if _, found := list(t, v, "queues")["cache"]; !found || !swallowed.Load() {
		t.Fatalf("declared: %v; a request was swallowed: %v", found, swallowed.Load())
	}
}

func TestAnExistingQueueThatVanishesIsNotCreatedByLookingAtIt(t *testing.T) {
	t.Parallel()
	v := rig.NewVhost(t)
	owner := v.Channel(t)
	_, err := owner.QueueDeclare("theirs", true, false, false, false, nil)
	rig.Must(t, err)
	client := testapp.DialStrict(t, filtered(t, v.URL, func(method []byte) bool {
		if bytes.Contains(method, []byte("x-single-active-consumer")) {
			_, _ = owner.QueueDelete("theirs", false, false, false) // the list below shows a failure
		}
		return true
	}))
	_, err = tryEnsure(t, client, topology.Queue{Name: "theirs", Existing: true, Temporary: true})
	rig.Must(t, err)
	if found := list(t, v, "queues"); len(found) > 0 {
		t.Fatalf("got %v", found)
	}
}

// filtered returns a URL by which only the frames whose payload passes reach the broker.
func filtered(t *testing.T, brokerURL string, passes func(payload []byte) bool) string {
	t.Helper()
	address, err := url.Parse(brokerURL)
	rig.Must(t, err)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	rig.Must(t, err)
	target := address.Host
	var relays sync.WaitGroup
	relays.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := new(net.Dialer).DialContext(t.Context(), "tcp", target)
			if err != nil {
				_ = client.Close()
				continue
			}
			relays.Go(func() {
				_, _ = io.Copy(client, server)
				_ = client.Close()
			})
			relays.Go(func() {
				copyFrames(server, client, passes)
				_ = server.Close()
			})
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		relays.Wait()
	})
	address.Host = listener.Addr().String()
	return address.String()
}

func copyFrames(dst io.Writer, src io.Reader, passes func(payload []byte) bool) {
	const protocolHeader, frameStart, frameEnd = 8, 7, 1
	_, err := io.CopyN(dst, src, protocolHeader)
	for err == nil {
		var frame bytes.Buffer
		if _, err = io.CopyN(&frame, src, frameStart); err != nil {
			return
		}
		_, err = io.CopyN(&frame, src, int64(binary.BigEndian.Uint32(frame.Bytes()[3:]))+frameEnd)
		if err == nil && passes(frame.Bytes()[frameStart:]) {
			_, err = frame.WriteTo(dst)
		}
	}
}
