package publishing

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/publisher"
)

// outcome is what a caller was told about one message.
type outcome struct {
	msg surehop.Message
	err error
}

// publishAtRandom makes one call, in a mode, to destinations and with a deadline
// of random's choosing.
func publishAtRandom(t *testing.T, pub *publisher.Publisher, random *rand.Rand, key string, call int) []outcome {
	t.Helper()
	msgs := numbered(1+random.IntN(8), func(i int) surehop.Message {
		msg := surehop.Message{RoutingKey: inbox, ID: fmt.Sprintf("%s-%d-%d", key, call, i), OrderKey: []string{"", key}[random.IntN(2)]}
		switch random.IntN(20) {
		case 0:
			msg.RoutingKey = "nobody"
		case 1:
			msg.RoutingKey = "full"
		case 2:
			msg.Exchange = "missing"
		}
		return msg
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Microsecond<<(5+random.IntN(20)))
	defer cancel()
	results := make([]error, len(msgs))
	switch random.IntN(3) {
	case 0:
		results = pub.PublishBatch(ctx, msgs)
	case 1:
		for i, msg := range msgs {
			results[i] = pub.Publish(ctx, msg)
		}
	default:
		confirmations := make([]*publisher.Confirmation, len(msgs))
		for i, msg := range msgs {
			confirmations[i], results[i] = pub.PublishAsync(ctx, msg)
		}
		for i, confirmation := range confirmations {
			if confirmation != nil {
				results[i] = confirmation.Wait(t.Context())
			}
		}
	}
	outcomes := make([]outcome, len(msgs))
	for i := range msgs {
		outcomes[i] = outcome{msgs[i], results[i]}
	}
	return outcomes
}

func TestResultsAgreeWithTheQueueUnderEveryFaultAtOnce(t *testing.T) {
	v := sharedVhost(t)
	v.DeclareQueue(t, "full", full)
	proxy, url := v.Proxy(t)
	client := testapp.Dial(t, url)
	pub := testapp.Publisher(t, client, publisher.Config{MaxUnconfirmed: 32, MaxNacks: 2, Timeout: rig.Patience})
	byCaller := make([][]outcome, 16)
	var callers sync.WaitGroup
	for caller := range byCaller {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(caller)))
			for call := range 30 {
				if random.IntN(30) == 0 {
					proxy.Cut()
				}
				byCaller[caller] = append(byCaller[caller], publishAtRandom(t, pub, random, fmt.Sprint(caller), call)...)
			}
		})
	}
	callers.Wait()
	rig.Must(t, client.Close(t.Context()))

	first, _ := arrivals(t, v, inbox)
	place := map[string]int{}
	for i, id := range first {
		place[id] = i + 1
	}
	kinds := map[error]int{}
	for _, outcomes := range byCaller {
		latest := 0
		for _, o := range outcomes {
			if failure, failed := errors.AsType[*publisher.Error](o.err); failed {
				kinds[failure.Kind]++
				if !failure.MayHaveArrived && place[o.msg.ID] > 0 {
					t.Errorf("it arrived, although: %v", o.err)
				}
				continue
			}
			kinds[o.err]++
			if place[o.msg.ID] == 0 || o.msg.OrderKey != "" && place[o.msg.ID] < latest {
				t.Errorf("%+v got %v, and arrived in place %d; the one before it in place %d", o.msg, o.err, place[o.msg.ID], latest)
			}
			if o.msg.OrderKey != "" {
				latest = place[o.msg.ID]
			}
		}
	}
	if len(kinds) != 5 {
		t.Errorf("want success and each kind but ErrInvalid, got %v", kinds)
	}
}
