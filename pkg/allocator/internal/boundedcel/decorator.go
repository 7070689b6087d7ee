package boundedcel

import (
	"fmt"
	"sync"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/functions"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"
)

// getBindings returns the implementations of the environment's functions, by overload ID and by function name.
var getBindings = sync.OnceValue(func() map[string]*functions.Overload {
	bindings := map[string]*functions.Overload{}
	for _, function := range getTemplate().Environment.Functions() {
		overloads, _ := function.Bindings() // An error here would have failed the template's compilation.
		for _, overload := range overloads {
			bindings[overload.Operator] = overload
		}
	}
	// The interpreter implements these two without a binding.
	bindings[operators.Equals] = &functions.Overload{Binary: types.Equal}
	bindings[operators.NotEquals] = &functions.Overload{Binary: func(a, b ref.Val) ref.Val {
		return types.Bool(types.Equal(a, b) != types.True)
	}}
	return bindings
})

// newDecorator returns a decorator that charges every call and every loop iteration of a program.
func newDecorator(tree *ast.AST) interpreter.InterpretableDecoratorV2 {
	var loops []ast.ComprehensionExpr
	ast.PostOrderVisit(tree.Expr(), ast.NewExprVisitor(func(expr ast.Expr) {
		if expr.Kind() == ast.ComprehensionKind {
			loops = append(loops, expr.AsComprehension())
		}
	}))
	// Resolving a variable walks the enclosing scopes, and each loop is one.
	stepsPerVisit := stepsPerNodeVisit + len(loops)/2
	iterationSteps := map[int64]int{}
	for _, loop := range loops {
		iterationSteps[loop.LoopCondition().ID()] = stepsPerIteration + stepsPerVisit*countNodes(loop.LoopStep())
	}
	return func(node interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
		if steps, isCondition := iterationSteps[node.ID()]; isCondition {
			condition := &loopCondition{InterpretableV2: node, steps: steps}
			condition.args = []interpreter.InterpretableV2{node}
			return condition, nil
		}
		call, isCall := node.(interpreter.InterpretableCall)
		if !isCall || len(call.Args()) == 0 {
			return node, nil
		}
		return newCountedCall(call)
	}
}

func countNodes(root ast.Expr) (count int) {
	ast.PostOrderVisit(root, ast.NewExprVisitor(func(ast.Expr) { count++ }))
	return count
}

// findCounter returns nil while the planner folds a conversion of a literal.
func findCounter(frame *interpreter.ExecutionFrame) *Counter {
	value, _ := frame.ResolveName(counterVariable)
	counter, _ := value.(*Counter)
	return counter
}

// loopCondition charges one iteration of a comprehension.
//
// It is a call whose argument has its own ID. Upstream's cost tracker then pops the previous iteration from its
// value stack, which it otherwise scans for every identifier, in time quadratic in the iteration count.
type loopCondition struct {
	interpreter.InterpretableV2
	args  []interpreter.InterpretableV2
	steps int
}

func (c *loopCondition) Function() string                    { return "" }
func (c *loopCondition) OverloadID() string                  { return "" }
func (c *loopCondition) Args() []interpreter.InterpretableV2 { return c.args }

func (c *loopCondition) Eval(variables interpreter.Activation) ref.Val {
	return c.Exec(interpreter.AsFrame(variables))
}

func (c *loopCondition) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	counter := findCounter(frame)
	counter.abortOn(counter.charge(c.steps))
	return c.InterpretableV2.Exec(frame)
}

// countedCall charges a call after its arguments are evaluated and before its function runs.
type countedCall struct {
	id                   int64
	function, overloadID string
	args                 []interpreter.InterpretableV2
	binding              *functions.Overload
}

func newCountedCall(call interpreter.InterpretableCall) (interpreter.InterpretableV2, error) {
	c := &countedCall{id: call.ID(), function: call.Function(), overloadID: call.OverloadID(), args: call.Args()}
	bindings := getBindings()
	if c.binding = bindings[c.overloadID]; c.binding == nil || c.isEquality() {
		c.binding = bindings[c.function]
	}
	if c.binding == nil {
		return nil, fmt.Errorf("function %s has no implementation", c.function)
	}
	return c, nil
}

func (c *countedCall) isEquality() bool {
	return c.function == operators.Equals || c.function == operators.NotEquals
}

func (c *countedCall) ID() int64                           { return c.id }
func (c *countedCall) Args() []interpreter.InterpretableV2 { return c.args }

// Function is empty for regular expressions, because upstream's optimizer would replace those calls with its own.
func (c *countedCall) Function() string {
	if isRegexFunction(c.function) {
		return ""
	}
	return c.function
}

// OverloadID is empty whenever Function is.
func (c *countedCall) OverloadID() string {
	if isRegexFunction(c.function) {
		return ""
	}
	return c.overloadID
}

func (c *countedCall) Eval(variables interpreter.Activation) ref.Val {
	return c.Exec(interpreter.AsFrame(variables))
}

func (c *countedCall) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	args := make([]ref.Val, len(c.args))
	for i, arg := range c.args {
		if args[i] = arg.Exec(frame); types.IsError(args[i]) && !c.binding.NonStrict {
			return args[i]
		}
	}
	counter := findCounter(frame)
	if counter == nil {
		return c.invoke(args)
	}
	counter.chargeCall(c.function, args)
	result := c.invoke(args)
	counter.abortOn(checkStringLength(result))
	if c.function == operators.Add {
		return copyConcatenation(result)
	}
	return types.LabelErrNode(c.id, result)
}

func (c *countedCall) invoke(args []ref.Val) ref.Val {
	switch binding := c.binding; {
	case binding.OperandTrait != 0 && !args[0].Type().HasTrait(binding.OperandTrait):
	case len(args) == 1 && binding.Unary != nil:
		return binding.Unary(args[0])
	case len(args) == 2 && binding.Binary != nil:
		return binding.Binary(args[0], args[1])
	case binding.Function != nil:
		return binding.Function(args...)
	}
	return types.NewErr("no such overload: %s", c.function)
}

// copyConcatenation replaces a concatenated list, whose index operation walks all its operands, with a plain one.
func copyConcatenation(value ref.Val) ref.Val {
	list, isList := value.(traits.Lister)
	if !isList || isAccumulator(value) {
		return value
	}
	elements := make([]ref.Val, list.Size().(types.Int))
	for i := range elements {
		elements[i] = list.Get(types.Int(i))
	}
	return types.NewRefValList(getTemplate().Environment.CELTypeAdapter(), elements)
}

// isAccumulator tells whether a value is the list or map that a comprehension is building.
func isAccumulator(value ref.Val) bool {
	switch value.(type) {
	case traits.MutableLister, traits.MutableMapper:
		return true
	}
	return false
}
