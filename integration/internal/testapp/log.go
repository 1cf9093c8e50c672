package testapp

import (
	"io"
	"sync"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Logger sends warnings and errors to the test's own log, which shows if the test fails.
func Logger(t testing.TB) *zap.Logger {
	out := &testOutput{to: t.Output()}
	t.Cleanup(out.close)
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(out), zap.WarnLevel))
}

// testOutput drops what is written after the test has ended, where package testing would panic.
type testOutput struct {
	mu sync.Mutex // guards to
	to io.Writer
}

func (o *testOutput) Write(line []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.to.Write(line)
}

func (o *testOutput) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.to = io.Discard
}
