package allocator

import "slices"

// findTwins marks requests and constraints that can trade places in any
// solution. The search then tries their choices in ascending order only.
func (s *Shape) findTwins() {
	requests := map[digest]int{}
	for r := range s.requests {
		// Config entries can tell apart requests that are otherwise equal.
		if len(s.crowded) == 0 {
			s.requests[r].twin = replace(requests, s.digestRequest(r), r)
		}
	}
	bundles := map[digest]int{}
	for c := range s.constraints {
		if bundle, isPlain := s.digestBundle(c); isPlain {
			s.constraints[c].twin = replace(bundles, bundle, c)
		}
	}
}

// replace records index under key, and returns the index that was there, or -1.
func replace(latest map[digest]int, key digest, index int) int {
	previous, found := latest[key]
	latest[key] = index
	if !found {
		return -1
	}
	return previous
}

func (s *Shape) digestRequest(r int) digest {
	var sum digest
	request := s.requests[r]
	// Requests that share a claim also share its limit on devices.
	if r > 0 && s.requests[r-1].claim == request.claim || r+1 < len(s.requests) && s.requests[r+1].claim == request.claim {
		sum = digestOf(request.claim)
	}
	for i := request.first; i < request.end; i++ {
		sum = sum.then(s.alternatives[i].digestWithout(-1))
	}
	return sum
}

// digestBundle describes the requests that a matchAttribute constraint ties together.
func (s *Shape) digestBundle(c int) (sum digest, isPlain bool) {
	for i := range s.alternatives {
		a := &s.alternatives[i]
		if !slices.Contains(a.matched, c) {
			continue
		}
		if request := s.requests[a.request]; request.end-request.first > 1 {
			return digest{}, false
		}
		sum, isPlain = sum.and(a.digestWithout(c)), true
	}
	return sum.then(digestOf(s.constraints[c].attribute)), isPlain
}

// digestWithout describes an alternative and its constraints, leaving one out.
func (a *alternative) digestWithout(constraint int) digest {
	sum := a.asks
	for _, c := range slices.Concat(a.matched, a.distinct) {
		if c != constraint {
			sum = sum.then(digestOf(c))
		}
	}
	return sum
}
