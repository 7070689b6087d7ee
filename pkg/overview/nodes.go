package overview

import (
	"math"
	"slices"
	"strconv"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/snapshot"
)

// State is what has become of a physical GPU.
type State string

// A GPU whose devices are all tainted is Tainted whether or not it is in use. With only some of them, it is not Free.
const (
	Free     State = "free"
	PartUsed State = "part-used"
	Used     State = "used"
	Tainted  State = "tainted"
)

// Ready is the status of a node that takes new pods.
const Ready = "Ready"

// Nodes is the listing of the nodes that have GPUs.
type Nodes struct {
	Nodes  []Node  `json:"nodes"`
	Totals []Total `json:"totals"`
}

// Node is one node's GPUs.
type Node struct {
	Name string `json:"name"`
	// Status is Ready, or says as kubectl does why the node takes no pods.
	Status   string   `json:"status"`
	NodePool string   `json:"nodePool,omitempty"`
	Taints   []string `json:"taints,omitempty"`
	Counts
	GPUs []GPU `json:"gpus"`
}

// GPU is a physical GPU.
type GPU struct {
	Type  string `json:"type"`
	State State  `json:"state"`
	// Used is a fraction.
	Used float64 `json:"used"`
	// Source is the DRA driver or the device plugin's resources that offer the GPU.
	Source string `json:"source"`
}

// Counts are numbers of physical GPUs. The four states add up to the total.
type Counts struct {
	Total    int `json:"total"`
	Free     int `json:"free"`
	PartUsed int `json:"partUsed"`
	Used     int `json:"used"`
	Tainted  int `json:"tainted"`
}

func (c *Counts) add(state State) {
	c.Total++
	switch state {
	case Free:
		c.Free++
	case PartUsed:
		c.PartUsed++
	case Used:
		c.Used++
	case Tainted:
		c.Tainted++
	}
}

// Total adds up one type of GPU.
type Total struct {
	Type  string `json:"type"`
	Nodes int    `json:"nodes"`
	Counts
	// Unreachable is how many of the free GPUs are on nodes that are not Ready.
	Unreachable int `json:"unreachable"`
	// LargestPod is the most free GPUs on one Ready node.
	LargestPod int `json:"largestPod"`
}

// Nodes lists by name the nodes with GPUs that the filter picks.
func (c *Cluster) Nodes(filter Filter) (Nodes, error) {
	listing := Nodes{Nodes: []Node{}, Totals: []Total{}}
	if err := filter.checkFields("metadata.name", "spec.unschedulable"); err != nil {
		return listing, err
	}
	c.noteAbsentTypes(filter.Types)
	shared := c.sharedDevices()
	for _, census := range c.inventory.Census() {
		api := census.Node
		if !filter.admits(api.Name, api.Labels) ||
			!filter.admitsFields(fields.Set{"metadata.name": api.Name, "spec.unschedulable": strconv.FormatBool(api.Spec.Unschedulable)}) {
			continue
		}
		node := Node{Name: api.Name, Status: statusOf(census), NodePool: census.NodePool}
		for _, taint := range api.Spec.Taints {
			node.Taints = append(node.Taints, taint.ToString())
		}
		for _, gpu := range census.GPUs {
			if filter.Types.Rank(gpu.Type) >= 0 {
				state := stateOf(gpu, shared)
				node.add(state)
				node.GPUs = append(node.GPUs, GPU{Type: gpu.Type, State: state, Used: round(gpu.Used), Source: sourceOf(gpu)})
			}
		}
		if node.Total > 0 {
			listing.add(node)
		}
	}
	slices.SortFunc(listing.Totals, func(a, b Total) int { return strings.Compare(a.Type, b.Type) })
	return listing, nil
}

func (listing *Nodes) add(node Node) {
	listing.Nodes = append(listing.Nodes, node)
	for _, gpuType := range node.Types() {
		at := slices.IndexFunc(listing.Totals, func(t Total) bool { return t.Type == gpuType })
		if at < 0 {
			at, listing.Totals = len(listing.Totals), append(listing.Totals, Total{Type: gpuType})
		}
		total := &listing.Totals[at]
		freeBefore := total.Free
		total.Nodes++
		for _, gpu := range node.GPUs {
			if gpu.Type == gpuType {
				total.add(gpu.State)
			}
		}
		if free := total.Free - freeBefore; node.Status == Ready {
			total.LargestPod = max(total.LargestPod, free)
		} else {
			total.Unreachable += free
		}
	}
}

// Types names the node's types of GPU, each once.
func (n Node) Types() []string { return n.distinct(func(gpu GPU) string { return gpu.Type }) }

// Sources names what offers the node's GPUs, each once.
func (n Node) Sources() []string { return n.distinct(func(gpu GPU) string { return gpu.Source }) }

func (n Node) distinct(valueOf func(GPU) string) []string {
	var values []string
	for _, gpu := range n.GPUs {
		if value := valueOf(gpu); !slices.Contains(values, value) {
			values = append(values, value)
		}
	}
	return values
}

type deviceID struct {
	pool allocator.PoolID
	name string
}

// sharedDevices finds the shares, since one that names no amount holds a GPU without using any of it.
func (c *Cluster) sharedDevices() sets.Set[deviceID] {
	shared := sets.New[deviceID]()
	for _, claim := range snapshot.All[*resourceapi.ResourceClaim](c.saved) {
		if claim.Status.Allocation == nil {
			continue
		}
		for i := range claim.Status.Allocation.Devices.Results {
			if result := &claim.Status.Allocation.Devices.Results[i]; result.ShareID != nil && allocator.Holds(result) {
				shared.Insert(deviceID{allocator.PoolID{Driver: result.Driver, Name: result.Pool}, result.Device})
			}
		}
	}
	return shared
}

func stateOf(gpu inventory.GPU, shared sets.Set[deviceID]) State {
	const rounding = 1e-5
	switch {
	case gpu.Health == inventory.Unhealthy:
		return Tainted
	case gpu.Used > 1-rounding:
		return Used
	case gpu.Used > rounding, gpu.Health == inventory.PartlyTainted,
		slices.ContainsFunc(gpu.Devices, func(name string) bool { return shared.Has(deviceID{gpu.Pool, name}) }):
		return PartUsed
	}
	return Free
}

func sourceOf(gpu inventory.GPU) string {
	var sources []string
	if gpu.Pool.Driver != "" {
		sources = append(sources, gpu.Pool.Driver)
	}
	for _, resource := range gpu.Resources {
		sources = append(sources, string(resource))
	}
	return strings.Join(sources, ",")
}

func statusOf(census inventory.NodeCensus) string {
	status := Ready
	if !census.IsReady() {
		status = "NotReady"
	}
	if census.Node.Spec.Unschedulable {
		status += ",SchedulingDisabled"
	}
	return status
}

func round(gpus float64) float64 { return math.Round(gpus*1000) / 1000 }
