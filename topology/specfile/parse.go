package specfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// commonMistakes are the usual causes of a syntax error, which YAML's own messages do not name.
var commonMistakes = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile("(?m)^```"), "remove the Markdown fence"},
	{regexp.MustCompile(`(?m)^[ \t]*/[/*]`), "JSON has no comments, and those of YAML start with #"},
	{regexp.MustCompile(`\x{A0}`), "replace the no-break space with a plain one"},
	{regexp.MustCompile(`key: +\*`), "a key that starts with * needs quotes"},
	{regexp.MustCompile(`(?m)^ *\t`), "YAML is indented with spaces, not tabs"},
}

func withAdvice(err error, text []byte) error {
	for _, mistake := range commonMistakes {
		if at := mistake.pattern.FindIndex(text); at != nil {
			return fmt.Errorf("%w (see line %d: %s)", err, 1+bytes.Count(text[:at[0]], []byte("\n")), mistake.advice)
		}
	}
	return err
}

// parse returns the one document in text.
func parse(text []byte) (*yaml.Node, error) {
	// YAML takes most JSON, but not all of its escapes and white space.
	if json.Valid(text) {
		tokens := json.NewDecoder(bytes.NewReader(text))
		tokens.UseNumber()
		return (&jsonParser{tokens: tokens, text: text, line: 1}).node(), nil
	}
	var root *yaml.Node
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errors.New("the file is empty")
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, withAdvice(err, text)
		case isNull(document.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("line %d: a second document begins; a file holds one", document.Line)
		default:
			root = document.Content[0]
		}
	}
}

// jsonParser turns valid JSON into the nodes that YAML gives, with their lines.
type jsonParser struct {
	tokens *json.Decoder
	text   []byte
	offset int64
	line   int
}

func (p *jsonParser) node() *yaml.Node {
	token, _ := p.tokens.Token() // the text is valid
	p.line += bytes.Count(p.text[p.offset:p.tokens.InputOffset()], []byte("\n"))
	p.offset = p.tokens.InputOffset()
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: p.line, Value: fmt.Sprint(token)}
	switch token := token.(type) {
	case json.Delim:
		n.Kind, n.Style, n.Value = yaml.SequenceNode, yaml.FlowStyle, ""
		if token == '{' {
			n.Kind = yaml.MappingNode
		}
		for p.tokens.More() {
			n.Content = append(n.Content, p.node())
		}
		_, _ = p.tokens.Token()
	case string:
		n.Tag, n.Style = "!!str", yaml.DoubleQuotedStyle
	case bool:
		n.Tag = "!!bool"
	case json.Number:
		n.Tag = "!!int"
		if strings.ContainsAny(n.Value, ".eE") {
			n.Tag = "!!float"
		}
	default:
		n.Tag, n.Value = "!!null", "null"
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }
