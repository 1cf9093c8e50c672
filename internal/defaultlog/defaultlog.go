// Package defaultlog is the logger for a config that names none.
package defaultlog

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// New returns a logger that passes warnings and errors on to slog.Default. It
// looks that up for each entry, so a program can set it at any time.
func New() *zap.Logger { return zap.New(core{}).With(zap.String("logger", "surehop")) }

type core struct{ fields []zapcore.Field }

func (core) Enabled(level zapcore.Level) bool {
	return level >= zapcore.WarnLevel && slog.Default().Enabled(context.Background(), slogLevel(level))
}

func (c core) With(fields []zapcore.Field) zapcore.Core { return core{slices.Concat(c.fields, fields)} }

func (c core) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) {
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c core) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	record := slog.NewRecord(entry.Time, slogLevel(entry.Level), entry.Message, 0)
	for _, field := range slices.Concat(c.fields, fields) {
		values := zapcore.NewMapObjectEncoder() // one for each field, to keep their order
		field.AddTo(values)
		for _, key := range slices.Sorted(maps.Keys(values.Fields)) {
			record.AddAttrs(slog.Any(key, values.Fields[key]))
		}
	}
	return slog.Default().Handler().Handle(context.Background(), record)
}

func (core) Sync() error { return nil }

func slogLevel(level zapcore.Level) slog.Level {
	if level == zapcore.WarnLevel {
		return slog.LevelWarn
	}
	return slog.LevelError
}
