package sqlcore

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// maxRowsPerStatement bounds statements that have placeholders for each row,
// and so the number of them that a driver prepares.
const maxRowsPerStatement = 256

// statements turns templates into one dialect's SQL. A template has ? for each
// argument, and braces around table names and the words of a Dialect.
type statements struct {
	dialect  *Dialect
	words    *strings.Replacer
	names    *strings.Replacer
	expanded sync.Map // template to SQL
}

func newStatements(d *Dialect, cfg Config) *statements {
	qualifier := ""
	if cfg.Schema != "" {
		qualifier = d.schemaQuote + cfg.Schema + d.schemaQuote + "."
	}
	names := []string{"{prefix}", cfg.TablePrefix, "{now}", d.now}
	for _, table := range []string{"version", "outbox", "scheduled", "relays", "shares", "inbox", "vhosts"} {
		names = append(names, "{"+table+"}", qualifier+cfg.TablePrefix+table)
	}
	var words []string
	for word, sql := range d.words {
		words = append(words, word, sql)
	}
	return &statements{dialect: d, words: strings.NewReplacer(words...), names: strings.NewReplacer(names...)}
}

func (s *statements) expand(template string) string {
	if query, found := s.expanded.Load(template); found {
		return query.(string)
	}
	query := s.names.Replace(s.words.Replace(template))
	if s.dialect.numberedArguments {
		var numbered strings.Builder
		for i, part := range strings.Split(query, "?") {
			if i > 0 {
				numbered.WriteString("$" + strconv.Itoa(i))
			}
			numbered.WriteString(part)
		}
		query = numbered.String()
	}
	s.expanded.Store(template, query)
	return query
}

// bind returns the SQL and arguments for a driver. Numbers travel as text,
// which needs no array support from it.
func (s *statements) bind(template string, args []any) (string, []any) {
	query := s.expand(template)
	for i, arg := range args {
		list, isList := arg.(numbers)
		if !isList {
			continue
		}
		args = slices.Clone(args)
		if strings.Contains(query, inlineRanges) {
			return strings.Replace(query, inlineRanges, list.ranges(), 1), slices.Delete(args, i, i+1)
		}
		if strings.Contains(query, inlineNumbers) {
			return strings.Replace(query, inlineNumbers, list.String(), 1), slices.Delete(args, i, i+1)
		}
		args[i] = "{" + list.String() + "}"
		break
	}
	return query, args
}

// repeat joins count copies of item with commas.
func repeat(item string, count int) string {
	return item + strings.Repeat(", "+item, count-1)
}

// session runs templates on a Conn.
type session struct {
	conn       Conn
	statements *statements
}

func (s session) exec(ctx context.Context, template string, args ...any) (int64, error) {
	query, args := s.statements.bind(template, args)
	return s.conn.Exec(ctx, query, args)
}

func (s session) execAll(ctx context.Context, templates []string) error {
	for _, template := range templates {
		if _, err := s.exec(ctx, template); err != nil {
			return err
		}
	}
	return nil
}

// collect returns the rows of a query. columns gives the places in a T to which
// a row is scanned.
func collect[T any](ctx context.Context, s session, columns func(*T) []any, template string, args ...any) ([]T, error) {
	var (
		all     []T
		current T
	)
	dest := columns(&current)
	query, args := s.statements.bind(template, args)
	err := s.conn.Query(ctx, query, args, func(row Row) error {
		err := row.Scan(dest...)
		all = append(all, current)
		return err
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// oneColumn is the columns argument of collect for a plain value.
func oneColumn[T any](value *T) []any {
	return []any{value}
}
