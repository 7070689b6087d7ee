package packing

// The weights of the terms of Worth, next to a weight of one for usable GPU.
const (
	remainderWeight = 12
	strandingWeight = 5
	priorWeight     = 8
	// hostThrift is how much less than the mean a node can get by with, by taking the lighter pods.
	hostThrift = 1.3
)

// Appraiser puts a worth on the states of one class of node.
type Appraiser struct {
	trust    float64
	capacity int
	markets  []market
	// shared marks the GPUs that remainders applies to.
	shared     []bool
	remainders *remainders
	hostPerGPU [len(Host{})]float64
}

// market is the demands that take the same GPU, and differ in what else they need.
type market struct {
	ask  *Ask
	bids []bid
	// A node that covers largest can serve every bid, and so earns total.
	largest Host
	total   float64
}

type bid struct {
	host  Host
	price float64
}

// Worth is higher the more of the demand to come a state can serve. Only differences mean anything.
func (a *Appraiser) Worth(s State) float64 {
	free := s.Free()
	if free == 0 {
		return 0
	}
	learned := a.usable(&s) + remainderWeight*a.fillable(s, free)
	doubt := (1 - a.trust) * (1 - a.trust)
	return a.trust*learned + doubt*priorWeight*a.unbroken(s, free) - strandingWeight*a.stranded(s, free)
}

// usable prices the GPU that each demand could use.
func (a *Appraiser) usable(s *State) (worth float64) {
	for i := range a.markets {
		m := &a.markets[i]
		if usable := m.ask.usable(s.GPUs); usable > 0 {
			worth += float64(usable) * m.price(&s.Host)
		}
	}
	return worth
}

func (m *market) price(host *Host) (price float64) {
	if host.covers(&m.largest) {
		return m.total
	}
	for i := range m.bids {
		if host.covers(&m.bids[i].host) {
			price += m.bids[i].price
		}
	}
	return price
}

// fillable counts the remainders of shared GPUs at what the mix of shares can make of them.
func (a *Appraiser) fillable(s State, free int) float64 {
	fillable := float64(free)
	for i, gpu := range s.GPUs {
		if a.shared[i] {
			fillable += a.remainders[gpu.Free] - float64(gpu.Free)
		}
	}
	return fillable
}

// unbroken stands in for demand that has not been seen yet: whole GPUs, and whole nodes.
func (a *Appraiser) unbroken(s State, free int) float64 {
	unbroken := -s.Twice
	for _, gpu := range s.GPUs {
		unbroken += gpu.Free - gpu.Free%Whole
	}
	if free == a.capacity {
		unbroken += Whole
	}
	return float64(unbroken)
}

// stranded is the free GPU for which the node lacks the CPU, memory or disk.
func (a *Appraiser) stranded(s State, free int) float64 {
	served := float64(free)
	for i, perGPU := range a.hostPerGPU {
		if perGPU > 0 {
			served = min(served, float64(max(s.Host[i], 0))/perGPU)
		}
	}
	return float64(free) - served
}
