package contract_test

import "testing"

func TestSingleActiveConsumer(t *testing.T) {
	t.Parallel()
	run := func(name string, script func(s *session, a, b *client)) {
		compareKinds(t, name, table{"x-single-active-consumer": true}, func(s *session) {
			s.publish(10)
			script(s, s.connect("a"), s.connect("b"))
		})
	}
	run("a close hands over in order", func(_ *session, a, b *client) {
		a.subscribe("a", 3)
		b.subscribe("b", 5)
		a.ack(1)
		a.close()
	})
	run("a cancel hands over at once", func(_ *session, a, b *client) {
		a.subscribe("a", 3)
		b.subscribe("b", 2)
		a.cancel("a")
		a.ack(0)
		a.requeue(2)
		a.close()
		b.ackUpTo(4)
	})
	run("a second subscription on the active channel stands by", func(_ *session, a, b *client) {
		a.subscribe("first", 2)
		a.subscribe("second", 2)
		b.subscribe("b", 2)
		a.ack(0)
		a.cancel("first")
		a.close()
	})
	run("a second subscription stands behind an older standby", func(_ *session, a, b *client) {
		a.subscribe("first", 2)
		b.subscribe("b", 2)
		a.subscribe("second", 2)
		a.cancel("first")
		b.close()
	})
	run("standbys with different prefetches", func(s *session, a, b *client) {
		a.subscribe("a", 1)
		b.subscribe("b", 2)
		c := s.connect("c")
		c.subscribe("c", 3)
		a.close()
	})
	run("a close takes the channel's standby with it", func(_ *session, a, b *client) {
		a.subscribe("first", 2)
		a.subscribe("second", 4)
		b.subscribe("b", 3)
		a.close()
	})
	run("a requeue stays with the active consumer", func(_ *session, a, b *client) {
		a.subscribe("a", 3)
		b.subscribe("b", 4)
		a.requeue(0)
		a.close()
	})
	run("a tag that is used again after a cancel", func(_ *session, a, _ *client) {
		a.subscribe("a", 2)
		a.cancel("a")
		a.subscribe("a", 3)
		a.ack(0)
	})
	run("a tag that is used again behind another consumer", func(_ *session, a, b *client) {
		a.subscribe("a", 2)
		b.subscribe("b", 2)
		a.cancel("a")
		a.subscribe("a", 5)
		b.close()
		a.ack(0, 1)
	})
	run("a tag that is used again and has settled all before its turn", func(_ *session, a, b *client) {
		a.subscribe("a", 2)
		b.subscribe("b", 2)
		a.cancel("a")
		a.subscribe("a", 5)
		a.ack(0, 1)
		b.close()
	})
	run("a higher priority takes over when all is settled", func(_ *session, a, b *client) {
		a.subscribe("a", 2)
		b.subscribeWithPriority("b", 3, 1)
		a.ack(0)
		a.requeue(1)
		b.close()
	})
	run("a higher priority on the active channel, then a cancel", func(_ *session, a, b *client) {
		a.subscribe("first", 2)
		b.subscribe("b", 9)
		a.subscribeWithPriority("second", 3, 1)
		a.cancel("first")
		a.ack(0)
		a.close()
	})
	run("a higher priority leaves before it takes over", func(_ *session, a, b *client) {
		a.subscribe("a", 2)
		b.subscribeWithPriority("b", 3, 1)
		b.cancel("b")
		a.ack(0, 1)
	})
	run("a higher priority takes over from an idle consumer", func(s *session, a, b *client) {
		a.subscribe("a", 20)
		a.ackUpTo(9)
		b.subscribeWithPriority("b", 2, 1)
		s.publish(3)
		b.cut()
	})
	run("standbys with different priorities", func(s *session, a, b *client) {
		a.subscribeWithPriority("a", 1, 5)
		b.subscribe("b", 3)
		c := s.connect("c")
		c.subscribeWithPriority("c", 2, 5)
		a.ack(0)
		a.close()
	})
}
