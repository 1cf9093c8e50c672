package publishing

import (
	"testing"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/publisher"
)

func TestAHungChannelIsLeftButASlowQueueIsWaitedFor(t *testing.T) {
	v := sharedVhost(t)
	v.DeclareQueue(t, "slow", classic)
	v.DeclareQueue(t, "frozen", quorum)
	resumeSlow, resumeFrozen := suspend(t, v, "slow"), suspend(t, v, "frozen")
	config := publisher.Config{Timeout: rig.Patience}
	patient, hung := testapp.DialPublisher(t, v.URL, config), testapp.DialPublisher(t, v.URL, config)
	publishAsync(t, patient, surehop.Message{RoutingKey: "slow"})
	publishAsync(t, hung, surehop.Message{RoutingKey: "frozen"}) // its channel waits for the queue's leader

	rig.Eventually(t, "a resend", func() bool { return hung.Stats().Resent > 0 })
	resumeSlow()
	resumeFrozen()
	rig.Must(t, hung.Flush(rig.Context(t)))
	rig.Must(t, patient.Flush(rig.Context(t)))
	if resent := patient.Stats().Resent; resent > 0 {
		t.Errorf("the message for a slow queue was resent %d times", resent)
	}
}
