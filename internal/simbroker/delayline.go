package simbroker

import "time"

// delayLine runs actions later, in the order in which they were added. Separate timers
// that are due at the same time have no order.
type delayLine struct {
	broker  *Broker
	waiting []delayed
}

type delayed struct {
	due    time.Time
	action func()
}

// add runs action at once if there is no delay and nothing waits.
func (l *delayLine) add(delay time.Duration, action func()) {
	if len(l.waiting) == 0 {
		if delay == 0 {
			action()
			return
		}
		l.broker.after(delay, l.runDue)
	}
	l.waiting = append(l.waiting, delayed{time.Now().Add(delay), action})
}

func (l *delayLine) runDue() {
	for len(l.waiting) > 0 {
		if wait := time.Until(l.waiting[0].due); wait > 0 {
			l.broker.after(wait, l.runDue)
			return
		}
		l.waiting[0].action() // still in the line, so that what it adds goes behind it
		l.waiting[0] = delayed{}
		l.waiting = l.waiting[1:]
	}
}
