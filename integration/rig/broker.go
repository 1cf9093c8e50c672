package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// BrokerConfig describes a RabbitMQ node. The zero value has RabbitMQ's defaults.
type BrokerConfig struct {
	// Conf holds more lines for rabbitmq.conf, such as "channel_max = 8",
	// "max_message_size = 4096", "frame_max = 8192" or "consumer_timeout = 1000".
	// Consumer time-outs are checked every ChannelTick.
	Conf []string
	// ChannelTick is how often channels do their periodic checks. Default one minute.
	ChannelTick time.Duration
	// DeadLetterRetry is how soon a quorum queue dead-letters a message again when the
	// target did not confirm it. Default three minutes.
	DeadLetterRetry time.Duration
	// TLS adds a TLS listener, which also offers EXTERNAL authentication. See Broker.TLS.
	TLS bool
}

// Broker is a RabbitMQ node with the management plugin and the user guest.
//
// Kill, Stop and Start keep its ports and data. A quorum queue needs about 1.5 s after
// its declaration before it survives Kill.
type Broker struct {
	*process
	// TLS is set if BrokerConfig.TLS was.
	TLS *Certificates

	node                                        string
	env                                         string // script lines that Erlang programs need
	amqpPort, tlsPort, managementPort, distPort int
}

// RabbitMQVersion returns the version of the brokers that the rig starts.
func RabbitMQVersion() string { return cmp.Or(os.Getenv("SUREHOP_TEST_RABBITMQ"), "4.2.5") }

// StartBroker starts a single node and waits until it serves.
func StartBroker(ctx context.Context, cfg BrokerConfig) (*Broker, error) {
	c, err := StartCluster(ctx, 1, cfg)
	if err != nil {
		return nil, err
	}
	b := c.Nodes[0]
	if err := poll(ctx, func() error { return b.WithChannel(ctx, "/", deleteEmptyQueue) }); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// deleteEmptyQueue fails until the node has finished its start. Before that it serves
// clients, but takes its own classic queues for crashed when one is deleted.
func deleteEmptyQueue(ch *amqp.Channel) error {
	const name = "rig-start"
	if _, err := ch.QueueDeclare(name, true, false, false, false, amqp.Table{"x-queue-type": "classic"}); err != nil {
		return err
	}
	_, err := ch.QueueDelete(name, false, true, false)
	return err
}

// Close ends the node, with the rest of its cluster, and removes its data.
func (b *Broker) Close() error { return b.host.Close() }

// Node returns the node's name, as the management API shows it.
func (b *Broker) Node() string { return b.node }

// Addr returns the host:port of the AMQP listener.
func (b *Broker) Addr() string { return address(b.amqpPort) }

// TLSAddr returns the host:port of the TLS listener.
func (b *Broker) TLSAddr() string { return address(b.tlsPort) }

// URL returns the URL of the default vhost.
func (b *Broker) URL() string { return "amqp://guest:guest@" + b.Addr() + "/" }

// TLSURL is URL for the TLS listener.
func (b *Broker) TLSURL() string { return "amqps://guest:guest@" + b.TLSAddr() + "/" }

// ManagementURL returns the base URL of the management plugin, with credentials.
func (b *Broker) ManagementURL() string { return "http://guest:guest@" + address(b.managementPort) }

// Ctl runs rabbitmqctl against the node and returns its output.
func (b *Broker) Ctl(ctx context.Context, args ...string) (string, error) {
	words := []string{"exec rabbitmqctl --quiet --node", b.node}
	for _, arg := range args {
		words = append(words, quote(arg))
	}
	return b.host.run(ctx, b.env+strings.Join(words, " "))
}

// MemoryAlarm raises or clears the node's memory alarm, and waits until that has effect.
func (b *Broker) MemoryAlarm(ctx context.Context, on bool) error {
	return b.alarm(ctx, "memory", on, "set_vm_memory_high_watermark", "0.0000001", "0.6")
}

// DiskAlarm raises or clears the node's disk alarm, and waits until that has effect.
func (b *Broker) DiskAlarm(ctx context.Context, on bool) error {
	return b.alarm(ctx, "disk", on, "set_disk_free_limit", "1000000GB", "50MB")
}

func (b *Broker) alarm(ctx context.Context, resource string, on bool, command, raising, clearing string) error {
	limit := clearing
	if on {
		limit = raising
	}
	if _, err := b.Ctl(ctx, command, limit); err != nil {
		return err
	}
	return poll(ctx, func() error {
		err := b.API(ctx, http.MethodGet, "health/checks/local-alarms", nil, nil)
		var refusal *APIError
		if err != nil && !errors.As(err, &refusal) {
			return err
		}
		if raised := refusal != nil && strings.Contains(refusal.Body, resource); raised != on {
			return fmt.Errorf("the %s alarm has not changed", resource)
		}
		return nil
	})
}

// WithChannel lends use a raw channel to a vhost. Its connection is dropped if ctx ends,
// which ends every call on it.
func (b *Broker) WithChannel(ctx context.Context, vhost string, use func(*amqp.Channel) error) error {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", b.Addr())
	if err != nil {
		return err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	conn, err := amqp.DialConfig(b.URL(), amqp.Config{Vhost: vhost, Dial: func(_, _ string) (net.Conn, error) { return socket, nil }})
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	return use(ch)
}

// serves opens an AMQP channel and asks the management API.
func (b *Broker) serves(ctx context.Context) error {
	return b.WithChannel(ctx, "/", func(*amqp.Channel) error { return b.API(ctx, http.MethodGet, "whoami", nil, nil) })
}

// conf returns the node's rabbitmq.conf.
func (b *Broker) conf(cfg BrokerConfig, cluster []*Broker) string {
	lines := []string{
		fmt.Sprintf("listeners.tcp.1 = %s:%d", b.host.bind, b.amqpPort),
		"management.tcp.ip = " + b.host.bind,
		fmt.Sprintf("management.tcp.port = %d", b.managementPort),
		"loopback_users.guest = false", // to a container, this machine is another host
		"collect_statistics_interval = 500",
		"log.console = true",
		"log.console.use_colors = off",
		"log.file = false",
	}
	if len(cluster) > 1 {
		lines = append(lines, "cluster_formation.peer_discovery_backend = classic_config")
		for i, peer := range cluster {
			lines = append(lines, fmt.Sprintf("cluster_formation.classic_config.nodes.%d = %s", i+1, peer.node))
		}
	}
	if cfg.TLS {
		lines = append(lines,
			fmt.Sprintf("listeners.ssl.1 = %s:%d", b.host.bind, b.tlsPort),
			"ssl_options.cacertfile = "+b.host.dir+"/ca.pem",
			"ssl_options.certfile = "+b.host.dir+"/server.pem",
			"ssl_options.keyfile = "+b.host.dir+"/server.key",
			"ssl_options.verify = verify_peer",
			"ssl_options.fail_if_no_peer_cert = false",
			"ssl_cert_login_from = common_name",
			"auth_mechanisms.1 = PLAIN",
			"auth_mechanisms.2 = AMQPLAIN",
			"auth_mechanisms.3 = EXTERNAL",
		)
	}
	return strings.Join(append(lines, cfg.Conf...), "\n") + "\n"
}

// startScript returns the script that runs the node.
func (b *Broker) startScript(cfg BrokerConfig) string {
	dir := b.host.dir + "/" + b.name
	script := b.env + exports(map[string]string{
		"RABBITMQ_NODENAME":             b.node,
		"RABBITMQ_DIST_PORT":            strconv.Itoa(b.distPort),
		"RABBITMQ_CONFIG_FILE":          dir + "/rabbitmq.conf",
		"RABBITMQ_CONFIG_FILES":         dir + "/conf.d",
		"RABBITMQ_ENABLED_PLUGINS_FILE": dir + "/enabled_plugins",
		"RABBITMQ_MNESIA_BASE":          dir + "/data",
		"RABBITMQ_LOG_BASE":             dir + "/log",
		"RABBITMQ_ALLOW_INPUT":          "true", // makes the start script exec Erlang, so signals reach it
	}) + "exec rabbitmq-server -noinput +Q 65536"
	if cfg.ChannelTick > 0 {
		script += fmt.Sprintf(" -rabbit channel_tick_interval %d", cfg.ChannelTick.Milliseconds())
	}
	if cfg.DeadLetterRetry > 0 {
		script += fmt.Sprintf(" -rabbit dead_letter_worker_publisher_confirm_timeout %d", cfg.DeadLetterRetry.Milliseconds())
	}
	return script
}
