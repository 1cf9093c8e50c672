package outbox

import (
	"log/slog"
	"strings"
	"testing"
	"time"
)

func TestBadConfigIsRefusedByName(t *testing.T) {
	for field, cfg := range map[string]Config{
		"MaxBodySize":      {MaxBodySize: -1},
		"MaxAttempts":      {MaxAttempts: -1},
		"RetryDelay":       {RetryDelay: -1},
		"PollInterval":     {PollInterval: -1},
		"MaxBufferedBytes": {MaxBufferedBytes: -1},
		"Lease":            {Lease: 6},
	} {
		if err := cfg.withDefaults().validate(); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("got %v, want an error that names %s", err, field)
		}
	}
}

func TestRetryDelayDoublesToItsLimit(t *testing.T) {
	for attempts, want := range map[int]time.Duration{1: time.Second, 2: 2 * time.Second, 6: 32 * time.Second, 7: time.Minute, 1 << 30: time.Minute} {
		if got := (Config{}).withDefaults().retryDelay(attempts); (got - want).Abs() > want/4 {
			t.Errorf("after %d attempts the delay is %v, want about %v", attempts, got, want)
		}
	}
}

func TestTheDefaultLoggerReportsToSlog(t *testing.T) {
	logger := Config{}.withDefaults().Logger
	defer slog.SetDefault(slog.Default())
	var log strings.Builder
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	if logger.Error("outbox row is parked"); !strings.Contains(log.String(), "outbox row is parked") {
		t.Errorf("got %q", log.String())
	}
}
