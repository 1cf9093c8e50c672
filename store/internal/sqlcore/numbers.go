package sqlcore

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// numbers is the argument of {in}, {not in} and {id in}. A statement has one at most.
type numbers []int64

// A dialect without arrays has its numbers written into the statement: as a list
// at inlineNumbers, or as a test of the id column at inlineRanges.
const (
	inlineNumbers = "{numbers}"
	inlineRanges  = "{ranges}"
)

// String joins n with commas. SQL has no empty list, so that is -1, which no
// row or lane has.
func (n numbers) String() string {
	if len(n) == 0 {
		return "-1"
	}
	text := make([]byte, 0, 10*len(n))
	for _, number := range n {
		text = append(strconv.AppendInt(text, number, 10), ',')
	}
	return string(text[:len(text)-1])
}

// ranges returns a test that exactly the ids in n pass. A range never spans a
// missing number, which may be a row that has yet to commit.
func (n numbers) ranges() string {
	const minRange = 8
	var (
		terms   []string
		singles numbers
	)
	for rest := slices.Sorted(slices.Values(n)); len(rest) > 0; {
		length := 1
		for length < len(rest) && rest[length] == rest[length-1]+1 {
			length++
		}
		if length < minRange {
			singles = append(singles, rest[:length]...)
		} else {
			terms = append(terms, fmt.Sprintf("id BETWEEN %d AND %d", rest[0], rest[length-1]))
		}
		rest = rest[length:]
	}
	if len(singles) > 0 || len(terms) == 0 {
		terms = append(terms, "id IN ("+singles.String()+")")
	}
	return strings.Join(terms, " OR ")
}
