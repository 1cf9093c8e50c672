package declare

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
)

// Mermaid draws the layout as a Mermaid flowchart. Solid arrows are bindings;
// dotted ones are what the broker dead-letters or cannot route.
func (l Layout) Mermaid() string {
	var chart strings.Builder
	chart.WriteString("flowchart LR\n")
	ids := map[Entity]string{}
	node := func(entity Entity, kind string) string {
		if ids[entity] == "" {
			ids[entity] = fmt.Sprint("n", len(ids))
			shape := map[EntityKind]string{ExchangeEntity: "  %s{{\"%s<br>%s\"}}\n", QueueEntity: "  %s[\"%s<br>%s\"]\n"}
			fmt.Fprintf(&chart, shape[entity.Kind], ids[entity], mermaidText(entity.Name), mermaidText(kind))
		}
		return ids[entity]
	}
	arrow := func(from Entity, line, label string, to Entity) {
		if label != "" {
			line += `|"` + mermaidText(label) + `"|`
		}
		start, end := node(from, "existing"), node(to, "existing")
		fmt.Fprintf(&chart, "  %s %s %s\n", start, line, end)
	}
	for _, r := range l.Resources {
		if r.Existing {
			r.Type = "existing"
		}
		node(r.Entity, r.Type)
	}
	for _, route := range l.Routes {
		label := []string{route.Key}
		for _, name := range slices.Sorted(maps.Keys(route.Args)) {
			label = append(label, fmt.Sprintf("%s=%v", name, route.Args[name]))
		}
		arrow(Entity{ExchangeEntity, route.From}, "-->", strings.TrimSpace(strings.Join(label, " ")), route.To)
	}
	for _, r := range l.Resources {
		if alternate, set := r.Args[argAlternate].(string); set && r.Kind == ExchangeEntity {
			arrow(r.Entity, "-.->", "unroutable", Entity{ExchangeEntity, alternate})
		}
		exchange, deadLetters := r.Args[argDeadExchange].(string)
		switch key, _ := r.Args[argDeadKey].(string); {
		case r.Purpose == ForRetry:
			arrow(r.Entity, "-.->", "retry", Entity{QueueEntity, key})
		case exchange != "":
			arrow(r.Entity, "-.->", "dead", Entity{ExchangeEntity, exchange})
		case deadLetters && key != "":
			arrow(r.Entity, "-.->", "dead", Entity{QueueEntity, key})
		}
	}
	return chart.String()
}

// mermaidText writes as entities the characters that Mermaid, HTML or Markdown could act on.
func mermaidText(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" .-_=/", r) {
			escaped.WriteRune(r)
		} else {
			fmt.Fprintf(&escaped, "#%d;", r)
		}
	}
	return escaped.String()
}
