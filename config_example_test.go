package surehop_test

import (
	"fmt"
	"net"
	"time"

	"github.com/surehop/surehop"
)

func ExampleConfig_dialContext() {
	dialer := &net.Dialer{KeepAlive: 10 * time.Second, Resolver: &net.Resolver{PreferGo: true}}
	config := surehop.Config{URLs: []string{"amqps://rabbit.example"}, DialContext: dialer.DialContext}
	fmt.Println(config)
	// Output: {Name: Endpoints:[rabbit.example:5671 (vhost /)]}
}
