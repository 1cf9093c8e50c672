package broker

import (
	"strconv"
	"strings"
)

// MajorVersion is the first number of the broker's version, or zero if it gave none.
func (c *Conn) MajorVersion() int {
	version, _ := c.amqp.Properties["version"].(string)
	major, _, _ := strings.Cut(version, ".")
	number, _ := strconv.Atoi(major)
	return number
}
