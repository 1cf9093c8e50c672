package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/topology/specfile"
)

// release is a series of RabbitMQ, such as 4.2.
type release struct{ major, minor int }

// parseRelease returns zero, which has every setting, for a version that it cannot read.
func parseRelease(version string) (r release) {
	_, _ = fmt.Sscanf(version, "%d.%d", &r.major, &r.minor)
	return r
}

func (r release) atLeast(major, minor int) bool {
	return r.major > major || r.major == major && r.minor >= minor
}

// lacks reports whether the release no longer takes a policy's key or a queue's argument.
func (r release) lacks(setting string, value any) bool {
	switch name := strings.TrimPrefix(setting, "x-"); {
	case declare.IsMirroring(name):
		return r.atLeast(4, 0)
	case name == "queue-master-locator", name == "queue-version" && show(value) == "1":
		return r.atLeast(4, 3)
	default:
		return false
	}
}

// Adapt returns file without what the given version of RabbitMQ, such as "4.2.5",
// no longer has, and a Skip for each omission. It does not change file.
//
// From 4.0 that is mirroring. From 4.3 it is also the queue master locator, version 1
// of classic queues, and transient queues that are not exclusive.
func Adapt(file specfile.File, version string) (specfile.File, []Change) {
	r, adapted := parseRelease(version), file
	var skips []Change
	skip := func(kind, name, what, consequence string) {
		detail := fmt.Sprintf("%s: not supported by RabbitMQ %s%s", what, version, consequence)
		skips = append(skips, Change{Action: Skip, Kind: kind, Name: name, Detail: detail})
	}
	adapted.Spec.Queues, adapted.Policies = nil, nil
	for _, q := range file.Spec.Queues {
		if q.Bare && q.Temporary && !q.Existing && !declare.Queue(q).IsExclusive() && r.atLeast(4, 3) {
			skip("queue", q.Name, "a transient queue", "; it is left out with its bindings")
			continue
		}
		var removed string
		if q.Args, removed = r.supported(q.Args); removed != "" {
			skip("queue", q.Name, removed, "")
		}
		adapted.Spec.Queues = append(adapted.Spec.Queues, q)
	}
	for _, p := range file.Policies {
		var removed string
		switch p.Definition, removed = r.supported(p.Definition); {
		case removed != "" && len(p.Definition) == 0:
			skip("policy", p.Name, removed, "; nothing is left of the policy, so one of lower priority may apply")
			continue
		case removed != "":
			skip("policy", p.Name, removed, "")
		}
		adapted.Policies = append(adapted.Policies, p)
	}
	return adapted, skips
}

// adapt is Adapt for the client's broker. It asks for the version only if that matters.
func (c *Client) adapt(ctx context.Context, file specfile.File) (specfile.File, []Change, error) {
	const future = "999.0"
	if _, skips := Adapt(file, future); len(skips) == 0 {
		return file, nil, nil
	}
	var overview struct {
		Version string `json:"rabbitmq_version"`
	}
	if err := c.get(ctx, "overview?disable_stats=true", &overview); err != nil {
		return specfile.File{}, nil, err
	}
	file, skips := Adapt(file, overview.Version)
	return file, skips, nil
}

// supported returns the settings that the release takes, and the names of the others.
func (r release) supported(settings map[string]any) (kept map[string]any, removed string) {
	kept = maps.Clone(settings)
	var names []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if r.lacks(name, settings[name]) {
			delete(kept, name)
			names = append(names, name)
		}
	}
	return kept, strings.Join(names, ", ")
}
