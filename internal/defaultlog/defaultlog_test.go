package defaultlog

import (
	"errors"
	"log/slog"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
)

func TestEntriesReachTheCurrentDefaultWithTheirFields(t *testing.T) {
	logger := New().With(zap.String("queue", "billing"))
	defer slog.SetDefault(slog.Default())
	const (
		warning = `level=WARN msg=late logger=surehop queue=billing by=2s attempt=3` + "\n"
		failure = `level=ERROR msg=parked logger=surehop queue=billing error="card\ndeclined"` + "\n"
	)
	for level, want := range map[slog.Level]string{slog.LevelDebug: warning + failure, slog.LevelError: failure} {
		var log strings.Builder
		slog.SetDefault(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: level})))
		logger.Info("connected")
		logger.Warn("late", zap.Duration("by", 2*time.Second), zap.Int("attempt", 3), zap.Error(nil))
		logger.Error("parked", zap.Error(errors.New("card\ndeclined")))
		if got := regexp.MustCompile(`time=\S+ `).ReplaceAllString(log.String(), ""); got != want {
			t.Errorf("at %v: got\n%swant\n%s", level, got, want)
		}
	}
}
