package lockactor

import (
	"context"
	"fmt"
	"log/slog"
)

// A containedHandler keeps a panic in the user's log handler from the goroutines
// that all keys share.
type containedHandler struct{ slog.Handler }

func (h containedHandler) Handle(ctx context.Context, record slog.Record) (err error) {
	defer func() {
		if reason := recover(); reason != nil {
			err = fmt.Errorf("the log handler panicked: %v", reason)
		}
	}()
	return h.Handler.Handle(ctx, record)
}
