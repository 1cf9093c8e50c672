package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"

	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/topology/specfile"
)

// SetPolicy creates or replaces a policy. It takes effect on existing queues at
// once, so a limit in it can drop messages.
func (c *Client) SetPolicy(ctx context.Context, p specfile.Policy) error {
	body, err := json.Marshal(policyOf(p))
	if err == nil {
		err = c.do(ctx, http.MethodPut, "policies/"+url.PathEscape(c.vhost)+"/"+url.PathEscape(p.Name), body, nil)
	}
	if err != nil {
		return fmt.Errorf("set policy %q: %w", p.Name, err)
	}
	return nil
}

func policyOf(p specfile.Policy) policy {
	return policy{Name: p.Name, Pattern: p.Pattern, ApplyTo: cmp.Or(p.ApplyTo, "all"), Priority: p.Priority, Definition: p.Definition}
}

func named(policies []policy, name string) (policy, bool) {
	at := slices.IndexFunc(policies, func(p policy) bool { return p.Name == name })
	if at < 0 {
		return policy{}, false
	}
	return policies[at], true
}

func (p policy) settings() table {
	settings := table{"pattern": p.Pattern, "apply-to": p.ApplyTo, "priority": p.Priority}
	for key, value := range p.Definition {
		settings["definition."+key] = value
	}
	return settings
}

// policyMatcher predicts which of some policies the broker gives to a resource.
type policyMatcher struct {
	policies []policy         // highest priority first
	patterns []*regexp.Regexp // nil where Go lacks the syntax, such as look-ahead
}

func newPolicyMatcher(policies []policy) policyMatcher {
	m := policyMatcher{policies: slices.Clone(policies)}
	slices.SortStableFunc(m.policies, func(a, b policy) int { return cmp.Compare(b.Priority, a.Priority) })
	for _, p := range m.policies {
		pattern, _ := regexp.Compile(p.Pattern)
		m.patterns = append(m.patterns, pattern)
	}
	return m
}

// candidates returns the policy that matches r, after those that outrank it and
// whose patterns cannot be judged. Of several, the broker applies one.
func (m policyMatcher) candidates(r declare.Resource) (policies []policy, certain bool) {
	for i, p := range m.policies {
		scopes := []string{"all", string(r.Kind) + "s", r.Type + "_queues", r.Type + "s"}
		switch pattern := m.patterns[i]; {
		case !slices.Contains(scopes, p.ApplyTo):
		case pattern == nil:
			policies = append(policies, p)
		case pattern.MatchString(r.Name):
			return append(policies, p), len(policies) == 0
		}
	}
	return policies, false
}
