package allocator

import "github.com/hashicorp/golang-lru/v2/simplelru"

// Lifetimes of an unused cache entry, in generations. A generation ends whenever a new shape is compiled.
const (
	// defaultLifetime lets the results for a shape expire together with the shape.
	defaultLifetime = maxShapes
	// backgroundLifetime keeps a result of background work until its pod is retried, even behind a long queue.
	backgroundLifetime = 16 * maxShapes
)

// entryOverheadBytes is the approximate size of an entry's key, map slot and list node.
const entryOverheadBytes = 128

// cache is an LRU cache that limits its entries by count, by approximate total size and by age.
type cache[V any] struct {
	entries         *simplelru.LRU[digest, *cacheEntry[V]]
	bytes, maxBytes int
	generation      *int
}

type cacheEntry[V any] struct {
	value            V
	bytes, expiresAt int
}

func newCache[V any](maxEntries, maxBytes int, generation *int) *cache[V] {
	c := &cache[V]{maxBytes: maxBytes, generation: generation}
	// NewLRU fails only for a size below one.
	c.entries, _ = simplelru.NewLRU(maxEntries, func(_ digest, entry *cacheEntry[V]) { c.bytes -= entry.bytes })
	return c
}

func (c *cache[V]) get(key digest) (value V, found bool) {
	entry, found := c.entries.Get(key)
	if !found {
		return value, false
	}
	entry.expiresAt = max(entry.expiresAt, *c.generation+defaultLifetime)
	return entry.value, true
}

// add always keeps the new entry, even if it exceeds maxBytes by itself.
func (c *cache[V]) add(key digest, value V, bytes, lifetime int) {
	c.entries.Remove(key)
	bytes += entryOverheadBytes
	for {
		_, oldest, found := c.entries.GetOldest()
		if !found || c.bytes+bytes <= c.maxBytes && oldest.expiresAt >= *c.generation {
			break
		}
		c.entries.RemoveOldest()
	}
	c.entries.Add(key, &cacheEntry[V]{value, bytes, *c.generation + lifetime})
	c.bytes += bytes
}
