package consumer

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/content"
)

// JSON returns a Handler that decodes the body into a T for handle. A body that
// does not decode is parked at once. [surehop.JSON] makes such messages.
//
// The body is UTF-8 or UTF-16, with or without a byte order mark. It may be compressed
// with gzip, deflate or bzip2, as ContentEncoding says, from up to 64 MiB.
func JSON[T any](handle func(ctx context.Context, d *surehop.Delivery, value T) error) Handler {
	return func(ctx context.Context, d *surehop.Delivery) error {
		var value T
		text, err := content.JSON(d.Body, d.ContentEncoding)
		if err == nil {
			err = json.Unmarshal(text, &value)
		}
		if err != nil {
			return Permanent(fmt.Errorf("decode the body as %T: %w", value, err))
		}
		return handle(ctx, d, value)
	}
}
