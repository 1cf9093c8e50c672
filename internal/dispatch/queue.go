package dispatch

import "container/heap"

// jobList is a first-in, first-out list. A job is in at most one.
type jobList struct {
	first, last *Job
	len         int
}

func (l *jobList) push(j *Job) {
	if l.len++; l.len == 1 {
		l.first = j
	} else {
		l.last.next = j
	}
	l.last = j
}

func (l *jobList) pop() *Job {
	j := l.first
	l.first, j.next = j.next, nil
	if l.len--; l.len == 0 {
		l.last = nil
	}
	return j
}

// removeInput removes and returns the jobs of in.
func (l *jobList) removeInput(in *Input) (removed []*Job) {
	for range l.len {
		if j := l.pop(); j.input == in {
			removed = append(removed, j)
		} else {
			l.push(j)
		}
	}
	return removed
}

// readyQueue gives out jobs in order of arrival. Most become ready in that order,
// so only the others need the heap.
type readyQueue struct {
	inOrder jobList
	late    jobHeap
}

func (q *readyQueue) len() int { return q.inOrder.len + len(q.late) }

func (q *readyQueue) push(j *Job) {
	if q.inOrder.len == 0 || q.inOrder.last.arrival < j.arrival {
		q.inOrder.push(j)
	} else {
		heap.Push(&q.late, j)
	}
}

// peek returns the oldest job, or nil.
func (q *readyQueue) peek() *Job {
	if len(q.late) > 0 && (q.inOrder.len == 0 || q.late[0].arrival < q.inOrder.first.arrival) {
		return q.late[0]
	}
	return q.inOrder.first
}

func (q *readyQueue) pop() *Job {
	j := q.peek()
	if j == q.inOrder.first {
		return q.inOrder.pop()
	}
	heap.Pop(&q.late)
	return j
}

// removeInput removes and returns the jobs of in.
func (q *readyQueue) removeInput(in *Input) []*Job {
	var all jobList
	for q.len() > 0 {
		all.push(q.pop())
	}
	removed := all.removeInput(in)
	q.inOrder = all
	return removed
}

type jobHeap []*Job

func (h *jobHeap) Len() int           { return len(*h) }
func (h *jobHeap) Less(i, j int) bool { return (*h)[i].arrival < (*h)[j].arrival }
func (h *jobHeap) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }

func (h *jobHeap) Push(item any) {
	j, _ := item.(*Job)
	*h = append(*h, j)
}

func (h *jobHeap) Pop() any {
	last := len(*h) - 1
	j := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return j
}
