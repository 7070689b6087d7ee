package allocator

import (
	"errors"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"

	"gpusched.io/gpusched/pkg/allocator/internal/boundedcel"
)

// maxTaskDevices bounds the time that TakeSelectorTask needs.
const maxTaskDevices = 256

// blockedSelector is where a shape's budget last ran out. Its pool is nil if that was in a compilation.
type blockedSelector struct {
	selector *selector
	pool     *Pool
	device   int
}

// SelectorTask compiles one selector and evaluates it on some devices, apart from the catalog.
type SelectorTask struct {
	selector    *selector
	expression  string
	kind        boundedcel.Kind
	compiled    *compiledSelector
	evaluations []taskEvaluation
}

type taskEvaluation struct {
	key    digest
	input  cel.Device
	result evaluation
	err    error
	steps  int
}

// TakeSelectorTask returns the selector work for which the shape's budget was last too small, or nil.
func (s *Shape) TakeSelectorTask() *SelectorTask {
	blocked := s.blockedAt
	if s.blockedAt = (blockedSelector{}); blocked.selector == nil || blocked.selector.err != nil {
		return nil
	}
	task := &SelectorTask{selector: blocked.selector, expression: blocked.selector.expression, kind: blocked.selector.kind}
	task.compiled, _ = s.catalog.programs.get(blocked.selector.id)
	if blocked.pool == nil {
		return task
	}
	keys := sets.New[digest]()
	for i := blocked.device; i < min(blocked.pool.Len(), blocked.device+maxTaskDevices); i++ {
		key := blocked.selector.getEvaluationKey(blocked.pool, i)
		if _, isCached := s.catalog.evaluations.get(key); !isCached && !keys.Has(key) {
			keys.Insert(key)
			input := blocked.selector.buildInput(blocked.pool, i, newInput())
			task.evaluations = append(task.evaluations, taskEvaluation{key: key, input: input, err: boundedcel.ErrInterrupted})
		}
	}
	return task
}

// Run may run concurrently with anything else. The step limit applies to the compilation, and again to all evaluations.
// It returns false if the limit is too low for the compilation or for the first evaluation.
func (t *SelectorTask) Run(stepLimit int) bool {
	if t.compiled == nil {
		t.compiled = compileSelector(t.expression, t.kind, &boundedcel.Counter{Limit: stepLimit})
	}
	if t.compiled == nil || t.compiled.err != nil {
		return t.compiled != nil
	}
	for i := range t.evaluations {
		e, counter := &t.evaluations[i], boundedcel.Counter{Limit: stepLimit}
		e.result, e.err = runProgram(t.compiled.program, t.kind, e.input, &counter)
		e.steps, stepLimit = counter.Required, stepLimit-counter.Used
		if errors.Is(e.err, boundedcel.ErrInterrupted) {
			return i > 0
		}
		if errors.Is(e.err, boundedcel.ErrStepLimit) {
			break
		}
	}
	return true
}

// StoreSelectorTask caches the results of a task that has run.
func (c *Catalog) StoreSelectorTask(t *SelectorTask) {
	if t.compiled == nil {
		return
	}
	c.storeCompiled(t.selector, t.compiled)
	for _, e := range t.evaluations {
		if _, isDecided := c.storeEvaluation(t.selector, e.key, e.result, e.err, backgroundLifetime); isDecided {
			t.selector.minEvaluationSteps = e.steps
		}
	}
}
