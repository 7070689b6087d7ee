package handshake

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// maxPause is as long as the queue leaves any pod untried.
const maxPause = 5 * time.Minute

// history is what a pod's earlier attempts have shown. Its maps and slices are replaced, never changed, so copies are safe to read.
type history struct {
	// refused has the refusals from contexts that are gone, which no controller can take back.
	refused map[string]string
	// forgetAt is when to ask about those nodes again. For a single pod it is set only once no other node is left, so that every node gets its turn.
	forgetAt time.Time

	// stalledOn has the nodes that were selected in vain.
	stalledOn []string
	// Until restUntil the pod holds no node, for the reason in complaint.
	restUntil time.Time
	complaint string
	pause     time.Duration

	// released has the versions at which claims were given back. A cache that still shows one is behind.
	released map[types.UID]string
}

// nextPause doubles from the given length.
func (h *history) nextPause(first time.Duration) time.Duration {
	h.pause = max(first, min(2*h.pause, maxPause))
	return h.pause
}

// remember keeps the refusals of a context that is being deleted, except for nodes that are offered again.
func (h *history) remember(refusals map[string]string, offeredAgain []string) {
	maps.Copy(refusals, h.refused)
	for _, node := range offeredAgain {
		delete(refusals, node)
	}
	h.refused = refusals
}

// planToForget is false if there is nothing to forget, or a time is set already.
func (h *history) planToForget(firstPause time.Duration) bool {
	if len(h.refused) == 0 || !h.forgetAt.IsZero() {
		return false
	}
	h.forgetAt = time.Now().Add(h.nextPause(firstPause))
	return true
}

func (h *history) forgetIfDue(now time.Time) {
	if !h.forgetAt.IsZero() && !now.Before(h.forgetAt) {
		h.refused, h.forgetAt = nil, time.Time{}
	}
}

// stall makes the pod rest, and returns for how long.
func (h *history) stall(node, complaint string, first time.Duration) time.Duration {
	h.stalledOn = append(slices.DeleteFunc(slices.Clone(h.stalledOn), func(n string) bool { return n == node }), node)
	h.complaint, h.restUntil = complaint, time.Now().Add(h.nextPause(first))
	return h.pause
}

func (h *history) noteReleased(list claimList) {
	h.released = map[types.UID]string{}
	for _, c := range list {
		h.released[c.UID] = c.ResourceVersion
	}
}
