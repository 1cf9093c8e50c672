package broker

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop/internal/callback"
	"github.com/surehop/surehop/internal/retry"
)

const credentialsTimeout = 30 * time.Second

func (c *Client) credentials(ctx context.Context, e *Endpoint) (Credentials, error) {
	if c.settings.Credentials == nil {
		return Credentials{User: e.User, Password: e.Password}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, credentialsTimeout)
	defer cancel()
	var credentials Credentials
	err := callback.Run(func() (err error) {
		credentials, err = c.settings.Credentials(ctx)
		return err
	})
	if err != nil {
		return Credentials{}, fmt.Errorf("get credentials: %w", err)
	}
	credentials.User = cmp.Or(credentials.User, e.User)
	return credentials, nil
}

// refreshCredentials renews the connection's secret whenever two thirds of its
// remaining life have passed. It ends with the connection.
func (c *Conn) refreshCredentials(expires time.Time) {
	delays := retry.Backoff(250*time.Millisecond, 10*time.Second)
	for !expires.IsZero() {
		if retry.Sleep(c.life, max(time.Until(expires)*2/3, delays.NextBackOff())) != nil {
			return
		}
		fresh, err := c.link.client.credentials(c.life, c.endpoint)
		if err == nil {
			err = c.amqp.UpdateSecret(fresh.Password, "credentials refreshed")
		}
		if err != nil {
			c.link.log.Warn("could not refresh the credentials", zap.Error(err))
			continue
		}
		if fresh.Expires.After(expires) {
			delays.Reset()
		}
		expires = fresh.Expires
	}
}
