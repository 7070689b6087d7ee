package boundedcel

import (
	"regexp/syntax"
	"strings"
	"unicode"

	"github.com/google/cel-go/common/overloads"
)

// Step costs of a regular expression.
const (
	stepsPerRegex       = 500
	stepsPerPatternByte = 50
	stepsPerInstruction = 50
	// stepsPerUnicodeClass is for \p and \P, which expand to hundreds of ranges.
	stepsPerUnicodeClass = 50_000
	// stepsPerFoldedRange is for a case-insensitive range beyond ASCII, which the parser folds rune by rune.
	stepsPerFoldedRange = 2_000_000
)

func isRegexFunction(function string) bool {
	return function == overloads.Matches || function == "find" || function == "findAll"
}

// chargeRegex charges the compilation of a pattern and its execution on text, or aborts the evaluation.
func (c *Counter) chargeRegex(function, text, pattern string) {
	instructions, err := c.chargeRegexCompilation(pattern)
	c.abortOn(err)
	steps := instructions * (len(text) + 1)
	if function == "findAll" {
		// Each match can scan to the end of text.
		steps = min(steps, MaxSteps) * (len(text)/2 + 1)
	}
	c.abortOn(c.charge(steps))
}

// chargeRegexCompilation returns an upper bound on the instruction count of a pattern, or zero if it does not parse.
func (c *Counter) chargeRegexCompilation(pattern string) (instructions int, err error) {
	steps := stepsPerRegex + stepsPerPatternByte*len(pattern) +
		stepsPerUnicodeClass*(strings.Count(pattern, `\p`)+strings.Count(pattern, `\P`))
	isBeyondASCII := strings.Contains(pattern, `\x{`) ||
		strings.ContainsFunc(pattern, func(r rune) bool { return r > unicode.MaxASCII })
	if isBeyondASCII && strings.Contains(pattern, "(?") {
		steps += stepsPerFoldedRange * strings.Count(pattern, "-")
	}
	if err := c.charge(steps); err != nil {
		return 0, err
	}
	if tree, _ := syntax.Parse(pattern, syntax.Perl); tree != nil { // The function itself reports a syntax error.
		instructions = countInstructions(tree)
	}
	return instructions, c.charge(stepsPerInstruction * instructions)
}

// countInstructions expands repetitions, and counts a large character class as several instructions.
func countInstructions(tree *syntax.Regexp) int {
	count := 1 + len(tree.Rune)
	if tree.Op == syntax.OpCharClass {
		count = 1 + len(tree.Rune)/16
	}
	for _, sub := range tree.Sub {
		count += countInstructions(sub)
	}
	if tree.Op == syntax.OpRepeat {
		count *= max(tree.Min+1, tree.Max)
	}
	return min(count, MaxSteps)
}
