package consumer

import "maps"

// worn reports whether a message of someone else's queue needs a fresh copy: by
// default RabbitMQ 4 deletes it after 20 returns. The copy loses its place, so one
// with a key is left until late.
func worn(j *job, returns int) bool { return returns >= 17 || returns >= 12 && j.key == "" }

// renewal is the copying of a worn job's message. It waits for no worker and no key.
// Meanwhile the job keeps its place in the backlog, in case no copy can be made.
type renewal struct {
	done   chan struct{}
	copied bool // set before done is closed
}

// renew starts the renewal of a job.
func (r *run) renew(j *job) {
	select {
	case r.worn <- j:
	case <-r.intake.Done():
		close(j.renewal.done)
	}
}

// refresh copies worn jobs, those of one key in their order. A copy outlasts its
// session, because the message may not survive another return.
func (r *run) refresh() {
	latest := map[string]chan struct{}{} // by key
	for {
		var j *job
		select {
		case j = <-r.worn:
		case <-r.intake.Done():
			return
		}
		if len(latest) >= 2*widestWindow {
			maps.DeleteFunc(latest, func(_ string, done chan struct{}) bool { return isClosed(done) })
		}
		previous, this := latest[j.key], j.renewal
		latest[j.key] = this.done
		r.copies.Go(func() {
			defer close(this.done)
			if j.key != "" && previous != nil {
				<-previous
			}
			if this.copied = r.publishCopy(r.work, j, backOfQueue(j)) == nil; this.copied {
				j.session.settle(j, false)
			}
		})
	}
}

// awaitRenewal takes over a worn job whose turn has come. Without a copy, its handler runs.
func (r *run) awaitRenewal(j *job) {
	r.copies.Go(func() {
		<-j.renewal.done
		if j.renewal.copied {
			r.progress.forget(j)
			r.backlog.finish(j)
			return
		}
		j.renewal = nil
		r.backlog.again(j)
	})
}
