package publisher

import (
	"encoding/base64"
	"math"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestOnlyADelayThatThePluginUsesCounts(t *testing.T) {
	for want, delays := range map[bool][]any{
		true:  {int64(1), uint8(5), 1.5, "500", int64(math.MaxUint32)},
		false: {nil, int64(0), int32(-5), 0.5, "soon", true, int64(math.MaxUint32 + 1)},
	} {
		for _, delay := range delays {
			if got := (&content{Headers: amqp.Table{"x-delay": delay}}).hasDelay(); got != want {
				t.Errorf("%#v: got %t", delay, got)
			}
		}
	}
}

func TestOnlyAWellFormedAddressIsADirectReply(t *testing.T) {
	const prefix, process = "amq.rabbitmq.reply-to.", "g1h2AA5yZXBseUAyNjIwNTU0MAAAAncAAAAAaz0yYA=="
	shortName := base64.StdEncoding.EncodeToString(append([]byte{131, 88, 119, 3, 'a', '@', 'b'}, make([]byte, 12)...))
	for address, want := range map[string]bool{
		process + ".key": true, shortName + ".key": true,
		process: false, process[:40] + ".key": false, "": false, "a.b": false, "AAAAAAAA.key": false,
	} {
		if got := (&content{routingKey: prefix + address}).isDirectReply(); got != want {
			t.Errorf("%q: got %t", address, got)
		}
	}
	if (&content{exchange: "shop", routingKey: prefix + process + ".key"}).isDirectReply() {
		t.Error("only the default exchange carries direct replies")
	}
}
