// Package boundedcel compiles and evaluates device selectors in upstream's CEL environment, within a step limit.
//
// Upstream's cost limit does not bound time or memory: it charges a call after the call has returned, and many
// calls at a constant cost. This package charges each operation before it runs, by the size of its operands.
// A step is about ten nanoseconds, as in allocator.Budget.
package boundedcel

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"

	celgo "github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/interpreter"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"
)

// MaxSteps limits one compilation or one evaluation.
const MaxSteps = 1 << 25

var (
	// ErrInterrupted means that the caller's step limit was reached. A higher limit may give a result.
	ErrInterrupted = errors.New("the step budget is spent")
	// ErrStepLimit means that the operation requires more than MaxSteps.
	ErrStepLimit = fmt.Errorf("exceeds the limit of %d steps", MaxSteps)
)

// Counter counts the steps of one compilation or evaluation.
type Counter struct {
	// Limit is the caller's step limit. MaxSteps applies as well.
	Limit int
	// Used counts the steps that ran. Required also counts the operation that was refused, if any.
	Used, Required int

	err error
}

// charge returns an error if the steps exceed a limit. The caller must then not run the operation.
func (c *Counter) charge(steps int) error {
	switch c.Required = c.Used + min(steps, MaxSteps+1); {
	case c.Required > MaxSteps:
		return ErrStepLimit
	case c.Required > c.Limit:
		return ErrInterrupted
	}
	c.Used = c.Required
	return nil
}

// abortOn ends the evaluation if err is not nil. An error value would not: || and && can discard those.
func (c *Counter) abortOn(err error) {
	if err != nil {
		c.err = err
		panic(interpreter.EvalCancelledError{Cause: interpreter.CostLimitExceeded, Message: err.Error()})
	}
}

// Kind is what an expression computes.
type Kind uint8

// Program.Evaluate runs a Selector, and Program.Derive a DerivedAttribute.
const (
	Selector Kind = iota
	DerivedAttribute
)

// Program is a compiled expression. It is safe for concurrent use.
type Program struct {
	program celgo.Program
	// nodeSteps is the cost of evaluating each node once.
	nodeSteps int
}

// getTemplate returns a compilation result whose environment accepts every expression that an API server may store.
var getTemplate = sync.OnceValue(func() cel.CompilationResult {
	features := cel.Features{EnableConsumableCapacity: true, EnableListTypeAttributes: true}
	return cel.GetCompiler(features).CompileCELExpression("true", cel.Options{DisableCostEstimation: true})
})

// Compile returns the program and the checked syntax tree of an expression.
func Compile(expression string, kind Kind, counter *Counter) (*Program, *ast.AST, error) {
	env := getTemplate().Environment
	if err := counter.charge(estimateParseSteps(expression)); err != nil {
		return nil, nil, fmt.Errorf("compilation %w", err)
	}
	tree, issues := env.Parse(expression)
	if err := issues.Err(); err != nil {
		return nil, nil, fmt.Errorf("compilation failed: %w", err)
	}
	if err := counter.charge(estimateCheckSteps(tree.NativeRep())); err != nil {
		return nil, nil, fmt.Errorf("compilation %w", err)
	}
	if tree, issues = env.Check(tree); issues.Err() != nil {
		return nil, nil, fmt.Errorf("compilation failed: %w", issues.Err())
	}
	if output := tree.OutputType(); kind == Selector && !output.IsExactType(celgo.BoolType) && !output.IsExactType(celgo.DynType) {
		return nil, nil, fmt.Errorf("its value is of type %s, and must be a bool", output)
	}
	program, err := env.Program(tree,
		celgo.CostLimit(math.MaxUint64), celgo.CustomDecoratorV2(newDecorator(tree.NativeRep())))
	if err != nil {
		return nil, nil, err
	}
	return &Program{program, stepsPerNodeVisit * countNodes(tree.NativeRep().Expr())}, tree.NativeRep(), nil
}

// Evaluate tells whether a device matches the selector.
func (p *Program) Evaluate(device cel.Device, counter *Counter) (bool, error) {
	return run(p, device, counter, cel.CompilationResult.DeviceMatches)
}

// Derive computes a derived attribute of a device.
func (p *Program) Derive(device cel.Device, counter *Counter) (*resourceapi.DeviceAttribute, error) {
	return run(p, device, counter, cel.CompilationResult.EvaluateDerivedAttribute)
}

func run[T any](
	p *Program, device cel.Device, counter *Counter,
	evaluate func(cel.CompilationResult, context.Context, cel.Device) (T, *celgo.EvalDetails, error),
) (T, error) {
	var none T
	steps := stepsPerEvaluation + p.nodeSteps + stepsPerField*(len(device.Attributes)+len(device.Capacity))
	if err := counter.charge(steps); err != nil {
		return none, fmt.Errorf("evaluation %w", err)
	}
	compiled := getTemplate()
	compiled.Program = countedProgram{p.program, counter}
	result, _, err := evaluate(compiled, context.Background(), device)
	if errors.Is(counter.err, ErrStepLimit) || errors.Is(counter.err, ErrInterrupted) {
		return none, fmt.Errorf("evaluation %w", counter.err)
	}
	return result, err
}

// counterVariable holds the Counter during an evaluation. It is not a valid identifier, so no expression can name it.
const counterVariable = "@counter"

// countedProgram adds counterVariable to the variables that upstream's DeviceMatches builds.
type countedProgram struct {
	celgo.Program
	counter *Counter
}

func (p countedProgram) ContextEval(_ context.Context, variables any) (ref.Val, *celgo.EvalDetails, error) {
	variables.(map[string]any)[counterVariable] = p.counter
	return p.Eval(variables)
}
