package boundedcel

import (
	"slices"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/overloads"
	"github.com/google/cel-go/common/types"
)

// Step costs of a compilation. BenchmarkStepTime checks the calibration.
const (
	stepsPerCompilation = 5000
	stepsPerSourceByte  = 50
	// stepsPerToken is for the parser, which is slowest on operators and brackets.
	stepsPerToken     = 1000
	stepsPerSelection = 500
	stepsPerNode      = 300
	// stepsPerCallPair is for the type checker, which copies all its type variables for every overload that it tries.
	stepsPerCallPair = 20
	// stepsPerTypeNode is for the type checker too, which formats a type at every level of its nesting.
	stepsPerTypeNode = 10
)

func estimateParseSteps(expression string) int {
	steps := stepsPerCompilation + stepsPerSourceByte*len(expression)
	for _, character := range []byte(expression) {
		switch character {
		case '(', '[', '{', '?', '!', ',', '+', '-', '*', '/', '%', '<', '>', '=', '&', '|':
			steps += stepsPerToken
		case '.':
			steps += stepsPerSelection
		}
	}
	return steps
}

// syntaxCounts is what the cost of type checking depends on.
type syntaxCounts struct {
	nodes, calls int
	// wrappers counts the expressions whose type can contain the type of a computed operand.
	wrappers int
	// computedKeys counts the maps with a computed key. Each can double the size of a type.
	computedKeys int
	// computedIndexes can double it too, if the expression has a literal of a type that is left to inference.
	computedIndexes   int
	hasInferredType   bool
	accumulatorInitID map[int64]bool
	// patterns counts the steps for the regular expressions that the type checker compiles.
	patterns Counter
}

// estimateCheckSteps returns the cost of type checking and planning a parsed expression.
func estimateCheckSteps(tree *ast.AST) int {
	counts := syntaxCounts{accumulatorInitID: map[int64]bool{}, patterns: Counter{Limit: MaxSteps}}
	ast.PreOrderVisit(tree.Expr(), ast.NewExprVisitor(counts.add))
	doublings := counts.computedKeys
	if counts.hasInferredType {
		doublings += counts.computedIndexes
	}
	if counts.patterns.Required > MaxSteps {
		return MaxSteps + 1
	}
	typeSize := min(counts.wrappers<<min(doublings, 30), MaxSteps)
	typeSteps := min(stepsPerTypeNode*typeSize*counts.wrappers, MaxSteps) * counts.nodes
	return stepsPerNode*counts.nodes + stepsPerCallPair*counts.calls*counts.calls + typeSteps + counts.patterns.Used
}

func (c *syntaxCounts) add(expr ast.Expr) {
	c.nodes++
	switch expr.Kind() {
	case ast.ComprehensionKind:
		c.accumulatorInitID[expr.AsComprehension().AccuInit().ID()] = true
	case ast.ListKind:
		elements := expr.AsList().Elements()
		c.addContainer(expr, len(elements), slices.ContainsFunc(elements, isComputed))
	case ast.MapKind:
		entries := expr.AsMap().Entries()
		hasComputedKey := slices.ContainsFunc(entries, func(e ast.EntryExpr) bool { return isComputed(e.AsMapEntry().Key()) })
		if hasComputedKey {
			c.computedKeys++
		}
		c.addContainer(expr, len(entries), true)
	case ast.CallKind:
		c.addCall(expr.AsCall())
	}
}

func (c *syntaxCounts) addContainer(expr ast.Expr, length int, isWrapper bool) {
	c.hasInferredType = c.hasInferredType || length == 0 && !c.accumulatorInitID[expr.ID()]
	if isWrapper {
		c.wrappers++
	}
}

func (c *syntaxCounts) addCall(call ast.CallExpr) {
	if name := call.FunctionName(); name == operators.LogicalAnd || name == operators.LogicalOr {
		return
	}
	c.calls++
	args := call.Args()
	switch call.FunctionName() {
	case "cel.@mapInsert":
		c.computedKeys++
	case "of", "ofNonZeroValue", overloads.TypeConvertType:
		c.wrappers++
	case "none":
		c.hasInferredType = true
	case operators.Index, operators.OptIndex, operators.In:
		if !slices.ContainsFunc(args, func(arg ast.Expr) bool { return !isComputed(arg) }) {
			c.computedIndexes++
			c.wrappers++
		}
	case overloads.Matches:
		for _, arg := range args {
			if pattern, isString := arg.AsLiteral().(types.String); isString && c.patterns.Required <= MaxSteps {
				_, _ = c.patterns.chargeRegexCompilation(string(pattern)) // Required records an error.
			}
		}
	}
}

func isComputed(expr ast.Expr) bool { return expr.Kind() != ast.LiteralKind }
