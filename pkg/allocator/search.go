package allocator

import resourceapi "k8s.io/api/resource/v1"

// search leaves the best solution in s.choices and s.solution if it returns Fits.
func (s *solver) search() Verdict {
	verdict := s.decide()
	if verdict == Fits {
		s.polish()
	}
	return verdict
}

func (s *solver) decide() Verdict {
	switch {
	case s.chooseAlternatives(0):
		return Fits
	case s.steps < 0:
		return Undecided
	}
	return DoesNotFit
}

// chooseAlternatives fixes the requests from r on. Earlier requests get their first choice before later ones do.
func (s *solver) chooseAlternatives(r int) bool {
	requests := s.shape.requests
	for ; r < len(requests) && requests[r].end-requests[r].first == 1; r++ {
		s.choices[r] = requests[r].first
	}
	if !s.withinClaimLimits() || !s.chooseValues() {
		return false
	}
	if r == len(requests) {
		return true
	}
	start := requests[r].first
	if twin := requests[r].twin; twin >= 0 {
		start += s.choices[twin] - requests[twin].first
	}
	for choice := start; choice < requests[r].end; choice++ {
		s.choices[r] = choice
		if s.chooseAlternatives(r + 1) {
			return true
		}
	}
	s.choices[r] = s.loose(r)
	return false
}

const stepsPerConfigCount = 1000

func (s *solver) withinClaimLimits() bool {
	devices := 0
	for r, request := range s.shape.requests {
		if r > 0 && request.claim != s.shape.requests[r-1].claim {
			devices = 0
		}
		if devices += s.options[s.choices[r]].count; devices > resourceapi.AllocationResultsMaxSize {
			return false
		}
	}
	for _, c := range s.shape.crowded {
		if !s.spend(stepsPerConfigCount) || s.shape.countConfig(c, s.choices) > maxConfig {
			return false
		}
	}
	return true
}
