package simbroker

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	protocolHeader = "AMQP\x00\x00\x09\x01"

	frameMethod    = 1
	frameHeader    = 2
	frameBody      = 3
	frameHeartbeat = 8
	frameEnd       = 0xCE
	frameStart     = 7 // bytes of type, channel and size
	frameMax       = 131072
)

// method is a class ID and a method ID. A reply's ID is the request's plus one, unless it has a name here.
type method uint32

const (
	connectionStart        method = 10<<16 | 10
	connectionStartOk      method = 10<<16 | 11
	connectionTune         method = 10<<16 | 30
	connectionTuneOk       method = 10<<16 | 31
	connectionOpen         method = 10<<16 | 40
	connectionClose        method = 10<<16 | 50
	connectionCloseOk      method = 10<<16 | 51
	connectionBlocked      method = 10<<16 | 60
	connectionUnblocked    method = 10<<16 | 61
	connectionUpdateSecret method = 10<<16 | 70
	channelOpen            method = 20<<16 | 10
	channelClose           method = 20<<16 | 40
	channelCloseOk         method = 20<<16 | 41
	exchangeDeclare        method = 40<<16 | 10
	exchangeDelete         method = 40<<16 | 20
	exchangeBind           method = 40<<16 | 30
	queueDeclare           method = 50<<16 | 10
	queueBind              method = 50<<16 | 20
	queuePurge             method = 50<<16 | 30
	queueDelete            method = 50<<16 | 40
	queueUnbind            method = 50<<16 | 50
	basicQos               method = 60<<16 | 10
	basicConsume           method = 60<<16 | 20
	basicCancel            method = 60<<16 | 30
	basicPublish           method = 60<<16 | 40
	basicReturn            method = 60<<16 | 50
	basicDeliver           method = 60<<16 | 60
	basicGet               method = 60<<16 | 70
	basicGetOk             method = 60<<16 | 71
	basicGetEmpty          method = 60<<16 | 72
	basicAck               method = 60<<16 | 80
	basicReject            method = 60<<16 | 90
	basicNack              method = 60<<16 | 120
	confirmSelect          method = 85<<16 | 10
	txSelect               method = 90<<16 | 10
	txCommit               method = 90<<16 | 20
	txRollback             method = 90<<16 | 30
)

func (m method) ok() method { return m + 1 }

// refusal is the reason for which the broker closes a channel or a connection.
type refusal struct {
	code uint16
	text string
}

var replyNames = map[uint16]string{
	amqp.ConnectionForced: "CONNECTION_FORCED", amqp.AccessRefused: "ACCESS_REFUSED", amqp.NotFound: "NOT_FOUND",
	amqp.ResourceLocked: "RESOURCE_LOCKED", amqp.PreconditionFailed: "PRECONDITION_FAILED", amqp.FrameError: "FRAME_ERROR",
	amqp.ChannelError: "CHANNEL_ERROR", amqp.UnexpectedFrame: "UNEXPECTED_FRAME", amqp.NotAllowed: "NOT_ALLOWED",
	amqp.NotImplemented: "NOT_IMPLEMENTED",
}

func refuse(code uint16, format string, args ...any) *refusal {
	text := replyNames[code] + " - " + fmt.Sprintf(format, args...)
	if len(text) > 255 {
		text = text[:252] + "..."
	}
	return &refusal{code, text}
}

func (r *refusal) endsConnection() bool { return r.code/100 != 4 }
