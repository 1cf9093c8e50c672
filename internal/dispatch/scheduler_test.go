package dispatch

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// Two inputs feed workers that fail at random, and are paused and closed, on a fake clock.
func TestSchedulerKeepsKeysInOrderAndSuspectsAlone(t *testing.T) {
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) { exerciseScheduler(t, seed) })
	}
}

func exerciseScheduler(t *testing.T, seed uint64) {
	const count, workers = 120, 4
	keys := []string{"", "a", "b", "c"}
	stop, stopWorkers := context.WithCancel(t.Context())
	s := NewScheduler(SchedulerConfig{Stop: stop, GroupSize: 1 + int(seed%3), GroupWait: time.Duration(seed%2) * time.Millisecond})

	var mu sync.Mutex // guards the model
	random := rand.New(rand.NewPCG(seed, 0))
	done, inUse, running, alone := map[int]bool{}, map[string]bool{}, 0, false
	begin := func(jobs []*Job) time.Duration {
		mu.Lock()
		defer mu.Unlock()
		for _, j := range jobs {
			if alone || j.Alone && running > 0 {
				t.Errorf("seed %d: a suspect was not alone", seed)
			}
			if j.Key != "" && inUse[j.Key] {
				t.Errorf("seed %d: key %s ran twice at once", seed, j.Key)
			}
			if before := j.Size - len(keys); j.Key != "" && before >= 0 && !done[before] {
				t.Errorf("seed %d: job %d overtook job %d", seed, j.Size, before)
			}
			inUse[j.Key], alone = true, j.Alone
			running++
		}
		return time.Duration(random.IntN(3000)) * time.Microsecond
	}
	end := func(j *Job) (succeeded bool) {
		mu.Lock()
		defer mu.Unlock()
		inUse[j.Key], alone = false, false
		if running--; random.IntN(5) > 0 {
			done[j.Size], succeeded = true, true
		}
		return succeeded
	}
	var wg sync.WaitGroup
	for range workers {
		turn := s.join()
		wg.Go(func() {
			for s.next(turn) {
				time.Sleep(begin(turn.jobs))
				for _, j := range turn.jobs {
					if end(j) {
						j.Done()
					} else {
						j.Again(5 * time.Millisecond)
					}
				}
			}
		})
	}

	for _, life := range []time.Duration{7 * time.Millisecond, 20 * time.Millisecond, time.Hour} {
		inputs := []*Input{s.NewInput(InputConfig{Context: t.Context()}), s.NewInput(InputConfig{Context: t.Context()})}
		mu.Lock()
		for n := range count { // a job's size is its number
			if !done[n] {
				inputs[n%2].Add(&Job{Size: n, Key: keys[n%len(keys)], Alone: n%25 == 0})
			}
		}
		mu.Unlock()
		inputs[seed%2].Pause()
		time.Sleep(life / 2)
		inputs[seed%2].Resume()
		time.Sleep(life / 2)
		for _, in := range inputs {
			in.close()
			defer func() {
				if load := in.Load(); load != (Load{}) {
					t.Errorf("seed %d: a closed input has %+v", seed, load)
				}
			}()
		}
	}
	stopWorkers()
	wg.Wait()
	if len(done) != count || s.jobs != 0 || s.behind != 0 || len(s.lanes) != 0 {
		t.Errorf("seed %d: %d jobs done, %d left, %d lanes", seed, len(done), s.jobs, len(s.lanes))
	}
}

func TestClosingOneInputLeavesTheOthersJobs(t *testing.T) {
	s := NewScheduler(SchedulerConfig{Stop: t.Context(), GroupSize: 10})
	lost, kept := s.NewInput(InputConfig{}), s.NewInput(InputConfig{})
	first, behind, other := &Job{Key: "k"}, &Job{Key: "k"}, &Job{}
	lost.Add(first)
	kept.Add(behind)
	kept.Add(other)
	if dropped, _ := lost.close(); !slices.Equal(dropped, []*Job{first}) {
		t.Errorf("dropped %v", dropped)
	}
	if turn := s.join(); !s.next(turn) || !slices.Equal(turn.jobs, []*Job{behind, other}) {
		t.Errorf("the worker got %v", turn.jobs)
	}
}
