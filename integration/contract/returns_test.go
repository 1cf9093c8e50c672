package contract_test

import "testing"

func TestOrderOfReturnedMessages(t *testing.T) {
	t.Parallel()
	compareKinds(t, "taking only some of them", nil, func(s *session) {
		s.publish(12)
		s.takeAndClose(10)
		s.takeAndClose(3)
	})
	compareKinds(t, "a cut and a close", nil, func(s *session) {
		s.publish(8)
		a, b := s.connect("a"), s.connect("b")
		a.subscribe("a", 3)
		b.subscribe("b", 3)
		b.cut()
		a.close()
	})
	// The tags sort against the order of the subscriptions, which in turn is not that of the messages.
	compareKinds(t, "several subscriptions on one channel", nil, func(s *session) {
		s.publish(9)
		a := s.connect("a")
		a.subscribe("z", 2)
		a.subscribe("m", 2)
		a.subscribe("b", 2)
		a.ack(0, 3)
		a.close()
	})
	compareKinds(t, "a cancelled subscription that holds messages", nil, func(s *session) {
		s.publish(8)
		a := s.connect("a")
		a.subscribe("z", 3)
		a.cancel("z")
		a.subscribe("b", 3)
		a.ack(1)
		a.close()
	})
	compareKinds(t, "a tag that is used again after a cancel", nil, func(s *session) {
		s.publish(8)
		a := s.connect("a")
		a.subscribe("a", 2)
		a.subscribe("b", 1)
		a.cancel("a")
		a.subscribe("a", 3)
		a.ack(0)
		a.close()
	})
	compareKinds(t, "requeued singly, then a close", nil, func(s *session) {
		s.publish(7)
		a := s.connect("a")
		a.subscribe("a", 5)
		a.cancel("a")
		a.requeue(3, 1)
		a.close()
	})
	compareKinds(t, "requeued together", nil, func(s *session) {
		s.publish(7)
		a := s.connect("a")
		a.subscribe("a", 5)
		a.cancel("a")
		a.ack(1)
		a.requeueUpTo(3)
	})
	compareKinds(t, "requeued together from several subscriptions", nil, func(s *session) {
		s.publish(8)
		a := s.connect("a")
		a.subscribe("z", 2)
		a.subscribe("b", 2)
		a.subscribe("m", 2)
		a.ack(0)
		a.cancel("z")
		a.cancel("b")
		a.cancel("m")
		a.requeueUpTo(6)
	})
	compareKinds(t, "requeued to a live subscription", nil, func(s *session) {
		s.publish(5)
		a := s.connect("a")
		a.subscribe("a", 3)
		a.requeue(0)
		a.requeueUpTo(2)
		a.close()
	})
	compareKinds(t, "gets beside a subscription", nil, func(s *session) {
		s.publish(14)
		a := s.connect("a")
		a.get(11, false)
		a.subscribe("a", 2)
		a.close()
	})
	compare(t, "no delivery limit", func(s *session) {
		s.declare("q", "quorum", table{"x-delivery-limit": -1})
		s.publish(5)
		a := s.connect("a")
		a.subscribe("a", 3)
		a.requeue(0)
		a.close()
	})
}

func TestDeliveryLimit(t *testing.T) {
	t.Parallel()
	limited := table{"x-delivery-limit": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
	for name, giveBack := range map[string]func(*client){
		"a nack":             func(c *client) { c.cancel("a"); c.requeue(0) },
		"a reject":           func(c *client) { c.cancel("a"); c.did(c.Reject(c.tag(0), true), "rejects with requeue") },
		"a closed channel":   (*client).close,
		"a cancel and close": func(c *client) { c.cancel("a"); c.close() },
		"a cut":              (*client).cut,
	} {
		compare(t, name+" counts", func(s *session) {
			s.declare("q", "quorum", limited)
			s.declare("dead", "quorum", nil)
			s.publish(2)
			for range 2 {
				a := s.connect("a")
				a.subscribe("a", 1)
				giveBack(a)
			}
		})
	}
	compare(t, "the default deletes after 21 deliveries", func(s *session) {
		s.declare("q", "quorum", nil)
		s.publish(2)
		a := s.connect("a")
		a.subscribe("a", 1)
		for range 21 {
			a.requeue(0)
		}
	})
}

func TestSharing(t *testing.T) {
	t.Parallel()
	compareKinds(t, "in turn, within each prefetch", nil, func(s *session) {
		a, b, c := s.connect("a"), s.connect("b"), s.connect("c")
		a.subscribe("a", 1)
		b.subscribe("b", 3)
		c.subscribe("c", 3)
		s.publish(4)
		s.publish(5)
		a.ack(0)
		b.ackUpTo(3)
		s.publish(2)
	})
	compareKinds(t, "by priority", nil, func(s *session) {
		a, b := s.connect("a"), s.connect("b")
		a.subscribe("a", 3)
		b.subscribeWithPriority("b", 2, 1)
		s.publish(4)
		b.ack(0)
		s.publish(1)
		a.requeue(2)
	})
	compareKinds(t, "a prefetch is for later subscriptions", nil, func(s *session) {
		s.publish(6)
		a := s.connect("a")
		a.subscribe("a", 1)
		a.did(a.Qos(3, 0, false), "sets a prefetch of 3")
		a.ack(0)
		a.subscribe("unlimited", 0)
		a.did(a.Ack(0, true), "acks all")
	})
	compareKinds(t, "auto-ack and get", nil, func(s *session) {
		a := s.connect("a")
		a.get(1, false)
		s.publish(6)
		a.get(1, true)
		a.get(2, false)
		a.ack(1)
		a.did(a.Qos(1, 0, false), "sets a prefetch of 1")
		a.did(a.listen("q", "auto", true, nil), "consumes with auto-ack")
	})
}
