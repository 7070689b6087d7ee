// Package allocator chooses devices for ResourceClaims. It does no I/O.
//
// Slices are compiled into a Pool and claims into a Shape. A Usage records what
// is held in a pool, and a Site lists the usages that one node can reach. Asking
// a Shape about a Site gives an Answer, which is remembered under a key that
// leaves out the node's identity, so equal nodes share one search.
package allocator

import "k8s.io/dynamic-resource-allocation/cel"

// Cache bounds, in entries. Matches number one per node when a
// claim reads a unique attribute such as uuid.
const (
	maxExpressions = 512
	maxShapes      = 1024
	maxEvaluations = 1 << 17
	maxMatches     = 1 << 15
	maxProblems    = 1 << 14
	maxAnswers     = 1 << 15
)

// Cache bounds, in bytes. Entries of ordinary size reach the bounds above first.
const (
	maxCacheBytes   = 32 << 20
	maxMatchBytes   = 64 << 20
	maxProblemBytes = 128 << 20
)

// Catalog owns everything that is remembered between questions. Neither it nor
// its shapes and pools may be used concurrently; only Question.Search and SelectorTask.Run may.
type Catalog struct {
	programs    *cache[*compiledSelector]
	shapes      *cache[*Shape]
	evaluations *cache[evaluation]
	matches     *cache[*match]
	problems    *cache[*problem]
	answers     *cache[*Answer]
	// generation counts the shapes that have been compiled.
	generation int

	isThrottling bool
	sharedSteps  int

	// The rest is working memory.
	solver solver
	parts  []part
	input  cel.Device
}

// NewCatalog returns an empty catalog.
func NewCatalog() *Catalog {
	c := &Catalog{input: newInput()}
	c.programs = newCache[*compiledSelector](maxExpressions, maxCacheBytes, &c.generation)
	c.shapes = newCache[*Shape](maxShapes, maxCacheBytes, &c.generation)
	c.evaluations = newCache[evaluation](maxEvaluations, maxCacheBytes, &c.generation)
	c.matches = newCache[*match](maxMatches, maxMatchBytes, &c.generation)
	c.problems = newCache[*problem](maxProblems, maxProblemBytes, &c.generation)
	c.answers = newCache[*Answer](maxAnswers, maxCacheBytes, &c.generation)
	return c
}
