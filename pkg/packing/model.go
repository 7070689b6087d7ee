package packing

import (
	"fmt"
	"math"
	"slices"
)

// Demand is a kind of pod that the cluster has seen.
type Demand struct {
	// Request indexes Class.Asks.
	Request int
	Host    Host
	// Pods counts them, with older ones counting less.
	Pods float64
}

// Class is the nodes that have equal GPUs, and can serve the same requests.
type Class struct {
	// Idle is such a node with nothing on it.
	Idle State
	// Asks is nil for each request that such a node can never serve.
	Asks []*Ask
}

func (c *Class) askOf(d Demand) *Ask {
	if !c.Idle.Host.covers(&d.Host) {
		return nil
	}
	return c.Asks[d.Request]
}

// Stock is some nodes of one class in one state.
type Stock struct {
	Class *Class
	State State
	Nodes int
}

// Model is demand, priced against the supply at one moment. It is not safe for concurrent use.
type Model struct {
	demands []pricedDemand
	// trust rises from 0 to 1 with the number of pods seen.
	trust float64
	// tables spares classes with the same shares from solving the same program.
	tables map[string]*remainders
}

type pricedDemand struct {
	Demand
	// price is the worth of a unit of GPU that is usable for this demand.
	price float64
	// gpus is what one pod takes, on the class where that is most.
	gpus float64
	// markup is the free GPU of the sorts that it can use, over the part of that which is usable as it is cut up now.
	markup float64
	// pressure is the demand's share of all demand, times how much more free GPU is out of its reach than within.
	pressure float64
}

const (
	// trustedPods is the number of pods at which what was learned counts half.
	trustedPods = 16
	// supplyFloor, as a fraction of the fleet, bounds the price of what has run out.
	supplyFloor = 0.0005
	// widthExponent favours pods of many GPUs: their room is quick to break, and slow to form again.
	widthExponent = 1.75
	// maxMarkup bounds the premium on GPU that is of the right sort, but cut up.
	maxMarkup = 2
	// scarcityWeight and crowdingExponent shape the premium on sorts of GPU that some pods are confined to.
	// It is slight until those pods would fill them: GPU that is kept in vain makes others break up whole nodes.
	scarcityWeight   = 16
	crowdingExponent = 2
)

// Learn prices each demand by how little of the free GPU it can use.
func Learn(demands []Demand, stocks []Stock) *Model {
	m := &Model{tables: map[string]*remainders{}}
	var fleet, free float64
	for _, stock := range stocks {
		fleet += float64(stock.Nodes * stock.Class.Idle.Free())
		free += float64(stock.Nodes * stock.State.Free())
	}
	floor := supplyFloor * fleet
	var pods, weights, gpus float64
	for _, d := range demands {
		size, usable, reachable := supplyFor(d, stocks)
		if size == 0 {
			continue
		}
		p := pricedDemand{Demand: d, gpus: float64(size) / Whole, markup: (reachable + floor) / (usable + floor)}
		p.pressure = d.Pods * p.gpus * max(free-reachable, 0) / (reachable + floor)
		pods, weights, gpus = pods+d.Pods, weights+p.weight(), gpus+d.Pods*p.gpus
		m.demands = append(m.demands, p)
	}
	for i := range m.demands {
		d := &m.demands[i]
		d.price, d.pressure = d.markup*d.weight()/weights, d.pressure/gpus
	}
	m.addPremiums(stocks)
	m.trust = pods / (pods + trustedPods)
	return m
}

func (d *pricedDemand) weight() float64 { return d.Pods * math.Pow(max(d.gpus, 1), widthExponent) }

// addPremiums raises the price of each demand by how crowded the least crowded class is that it can use.
func (m *Model) addPremiums(stocks []Stock) {
	crowding := map[*Class]float64{}
	for _, stock := range stocks {
		crowding[stock.Class] = 0
	}
	for class := range crowding {
		for _, d := range m.demands {
			if class.askOf(d.Demand) != nil {
				crowding[class] += d.pressure
			}
		}
	}
	for i := range m.demands {
		d, least := &m.demands[i], 1.0
		for class, crowded := range crowding {
			if class.askOf(d.Demand) != nil {
				least = min(least, crowded)
			}
		}
		d.price += scarcityWeight * math.Pow(least, crowdingExponent) * d.pressure * min(d.markup, maxMarkup)
	}
}

func supplyFor(d Demand, stocks []Stock) (size int, usable, reachable float64) {
	for i := range stocks {
		stock := &stocks[i]
		ask := stock.Class.askOf(d)
		if ask == nil {
			continue
		}
		size = max(size, ask.Count*ask.Size)
		reachable += float64(stock.Nodes * ask.reachable(stock.State.GPUs))
		if stock.State.Host.covers(&d.Host) {
			usable += float64(stock.Nodes * ask.usable(stock.State.GPUs))
		}
	}
	return size, usable, reachable
}

// Appraiser applies the model to one class of node.
func (m *Model) Appraiser(class *Class) *Appraiser {
	a := &Appraiser{trust: m.trust, capacity: class.Idle.Free(), shared: make([]bool, len(class.Idle.GPUs))}
	var gpus float64
	var host [len(Host{})]float64
	shares := map[int]float64{}
	for _, d := range m.demands {
		ask := class.askOf(d.Demand)
		if ask == nil {
			continue
		}
		a.addBid(ask, d)
		gpus += d.Pods * float64(ask.Count*ask.Size)
		for i, amount := range d.Host {
			host[i] += d.Pods * float64(amount)
		}
		if ask.Form == Share && ask.Size < Whole {
			shares[ask.Size] += d.Pods * float64(ask.Count)
			for i, devices := range ask.Devices {
				a.shared[i] = a.shared[i] || devices != 0
			}
		}
	}
	for i := range host {
		if gpus > 0 {
			a.hostPerGPU[i] = host[i] / gpus / hostThrift
		} else if a.capacity > 0 {
			// With nothing to go by, the node is taken to be built in the right proportions.
			a.hostPerGPU[i] = float64(class.Idle.Host[i]) / float64(a.capacity)
		}
	}
	if len(shares) > 0 {
		a.remainders = m.table(shares)
	}
	return a
}

func (a *Appraiser) addBid(ask *Ask, d pricedDemand) {
	at := slices.IndexFunc(a.markets, func(m market) bool { return m.ask.equal(ask) })
	if at < 0 {
		at, a.markets = len(a.markets), append(a.markets, market{ask: ask})
	}
	m := &a.markets[at]
	m.bids, m.total = append(m.bids, bid{d.Host, d.price}), m.total+d.price
	for i, amount := range d.Host {
		m.largest[i] = max(m.largest[i], amount)
	}
}

func (m *Model) table(shares map[int]float64) *remainders {
	key := fmt.Sprint(shares)
	switch {
	case m.tables[key] != nil:
	case len(m.tables) < maxPricedTables:
		m.tables[key] = priceRemainders(shares)
	default:
		return remaindersAtFaceValue(shares)
	}
	return m.tables[key]
}
