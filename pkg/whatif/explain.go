package whatif

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/overview"
	"gpusched.io/gpusched/pkg/plugins/gpu"
	spreadplugin "gpusched.io/gpusched/pkg/plugins/spread"
	"gpusched.io/gpusched/pkg/scheduler"
	"gpusched.io/gpusched/pkg/snapshot"
)

// Verdict is the kind of answer to why a pod is pending.
type Verdict string

// The verdicts. The first three need no nearest miss.
const (
	Scheduled  Verdict = "Scheduled"
	Fits       Verdict = "Fits"
	Blocked    Verdict = "Blocked"
	Fragmented Verdict = "Fragmented"
	Busy       Verdict = "Busy"
	TooLarge   Verdict = "TooLarge"
	NoMatch    Verdict = "NoMatch"
	NoDevices  Verdict = "NoDevices"
	RuledOut   Verdict = "RuledOut"
)

// Explanation says why a pod is pending, as of now.
type Explanation struct {
	Namespace string  `json:"namespace"`
	Name      string  `json:"name"`
	Verdict   Verdict `json:"verdict"`
	Summary   string  `json:"summary"`
	// Policy is the word of the pod's SpreadPolicy.
	Policy string `json:"policy,omitempty"`
	Nodes  int    `json:"nodes"`
	// Rules count each node once, under the first rule that removes it.
	Rules []Rule `json:"rules,omitempty"`
	// Misses are the nearest node for each of the most promising sets of objections.
	Misses []Miss `json:"nearestMisses,omitempty"`
}

// Rule is one reason to refuse nodes.
type Rule struct {
	Plugin  string   `json:"plugin"`
	Reason  string   `json:"reason"`
	Nodes   int      `json:"nodes"`
	Details []string `json:"details,omitempty"`
}

// Miss is a node, all that keeps the pod off it, and what would change that.
type Miss struct {
	Node       string   `json:"node"`
	Objections []string `json:"objections"`
	Remedies   []string `json:"remedies"`
}

// inquiry is the state of one explanation.
type inquiry struct {
	*scene
	cluster *overview.Cluster
	pod     *v1.Pod
	need    *inventory.Need
	// blocker is what keeps the pod off all nodes alike, or empty.
	blocker string
	// candidates are the refused nodes, nearest first.
	candidates []candidate
}

// Explain runs every filter on every node for one pod.
func Explain(ctx context.Context, saved *snapshot.Snapshot, name types.NamespacedName, options Options) (Explanation, error) {
	pods := snapshot.All[*v1.Pod](saved)
	at := slices.IndexFunc(pods, func(pod *v1.Pod) bool { return snapshot.NameOf(pod) == name && !snapshot.Finished(pod) })
	if at < 0 {
		return Explanation{}, fmt.Errorf("namespace %s has no pod %s, or it has finished", name.Namespace, name.Name)
	}
	pod, nodes := pods[at], snapshot.All[*v1.Node](saved)
	e := Explanation{Namespace: pod.Namespace, Name: pod.Name, Nodes: len(nodes)}
	if pod.Spec.NodeName != "" {
		e.Verdict, e.Summary = Scheduled, "It is bound to node "+pod.Spec.NodeName+"."
		return e, nil
	}
	settings, err := scheduler.ReadSettings(options.Config)
	if err != nil {
		return e, err
	}
	members := listUnboundMembers(pods, pod)
	s, err := newScene(ctx, saved, options, members, nil)
	if err != nil {
		return e, err
	}
	for i := range members {
		members[i] = s.gangs.withGangLabel(members[i])
		if err := s.submit(members[i]); err != nil {
			return e, err
		}
	}
	s.countSucceededMembers()
	q := &inquiry{scene: s, cluster: overview.Over(saved, s.Inventory, settings.GPUTypes), pod: members[0]}
	if err = q.explain(ctx, &e, nodes); err == nil && e.Verdict == Blocked && s.IsGangShortOfRoom(q.pod) {
		err = q.explainGang(ctx, &e, nodes, members)
	}
	q.addSchedulerState(&e, pod, members)
	return e, err
}

// heldOrKept matches the part of a PodScheduled message that tells of capacity which is set aside for another pod.
var heldOrKept = regexp.MustCompile(`(node\(s\) are held|free devices are kept) for [^.;]*(\.\S[^.;]*)*`)

// addSchedulerState corrects an explanation by what only the running scheduler knows, as far as the pods tell of it.
func (q *inquiry) addSchedulerState(e *Explanation, pod *v1.Pod, members []*v1.Pod) {
	nominatedNodes, terminatingCount := sets.New[string](), 0
	for _, member := range members {
		nominatedNodes.Insert(member.Status.NominatedNodeName)
	}
	for _, other := range snapshot.All[*v1.Pod](q.saved) {
		if other.DeletionTimestamp != nil && other.Spec.NodeName != "" && nominatedNodes.Has(other.Spec.NodeName) && !snapshot.Finished(other) {
			terminatingCount++
		}
	}
	var hold string
	if _, condition := podutil.GetPodCondition(&pod.Status, v1.PodScheduled); condition != nil {
		hold = heldOrKept.FindString(condition.Message)
	}
	switch name := pod.Spec.SchedulerName; {
	case name != q.ProfileFor(name) && name != v1.DefaultSchedulerName && len(pod.Status.Conditions) == 0 && e.Verdict == Fits:
		e.Summary = fmt.Sprintf("It would fit, but its schedulerName is %s, and no scheduler has tried it. This scheduler's name is %s.", name, q.ProfileFor(name))
	case terminatingCount > 0 && e.Verdict != Fits:
		e.Verdict, e.Misses = Busy, nil
		e.Summary = fmt.Sprintf("It is waiting for %d terminating pod(s) to leave the nominated node(s) %s.",
			terminatingCount, strings.Join(sets.List(nominatedNodes.Delete("")), ", "))
	case hold != "" && e.Verdict == Fits:
		e.Verdict, e.Summary = Blocked, "It would fit, but the scheduler reports that "+hold+"."
	}
}

func (q *inquiry) explain(ctx context.Context, e *Explanation, nodes []*v1.Node) error {
	nodeNames := make([]string, len(nodes))
	for i, node := range nodes {
		nodeNames[i] = node.Name
	}
	examination, err := q.Examine(ctx, q.pod, nodeNames...)
	if err != nil {
		return err
	}
	if q.need, q.blocker = examination.Need, examination.Blocker; q.blocker != "" {
		e.Verdict, e.Summary = Blocked, "No node can be tried: "+q.blocker+"."
		return nil
	}
	if err := q.rank(nodes, examination.Refusals); err != nil {
		return err
	}
	e.Rules = q.rules()
	if fitting := len(nodes) - len(q.candidates); fitting > 0 {
		e.Verdict = Fits
		e.Summary = fmt.Sprintf("It fits on %d node(s) now. If it stays pending, check that %s is running and has reached it.", fitting, q.pod.Spec.SchedulerName)
		return nil
	}
	e.Policy = examination.Policy
	e.Verdict, e.Summary = q.verdict()
	e.Misses, err = q.misses(ctx)
	return err
}

func (q *inquiry) rules() []Rule {
	var firsts []objection
	counts := map[string]int{}
	for _, c := range q.candidates {
		first := c.objections[0]
		if counts[first.reason]++; counts[first.reason] == 1 {
			firsts = append(firsts, first)
		}
	}
	slices.SortFunc(firsts, func(a, b objection) int {
		return cmp.Or(cmp.Compare(a.stage, b.stage), cmp.Compare(a.reason, b.reason))
	})
	rules := make([]Rule, len(firsts))
	for i, first := range firsts {
		rules[i] = Rule{Plugin: first.plugin, Reason: strings.TrimPrefix(first.reason, "node(s) "), Nodes: counts[first.reason]}
		if first.plugin != gpu.Name || first.cause == pinnedElsewhere {
			continue
		}
		for _, reason := range q.Inventory.Explain(q.need) {
			rules[i].Details = append(rules[i].Details, fmt.Sprintf("%d node(s): %s", reason.Nodes, reason.Text))
		}
	}
	return rules
}

// verdict speaks of the nearest miss, and the nodes that fail in the same way.
func (q *inquiry) verdict() (Verdict, string) {
	nearest := q.candidates[0]
	alike, free := 0, 0
	for _, c := range q.candidates {
		if c.kind == nearest.kind {
			alike, free = alike+1, free+c.gpus.Free
		}
	}
	worst := slices.MinFunc(nearest.objections, func(a, b objection) int { return cmp.Compare(a.cause, b.cause) })
	switch asked := q.cluster.Asked(q.pod); {
	case worst.isUnhealthy:
		return RuledOut, "The nearest node would suit it, but " + worst.text + "."
	case worst.cause == allocator.NoDevices:
		return NoDevices, "No node has what it asks for: " + worst.text + "."
	case worst.cause == allocator.NodeTooSmall, worst.cause == allocator.Capacity:
		return TooLarge, "It asks for more than any suitable node has, so waiting will not help: " + worst.text + "."
	case worst.cause == allocator.Selector, worst.cause == allocator.MissingAttribute:
		return NoMatch, "Too few devices match what it asks for, so waiting will not help: " + worst.text + "."
	case worst.plugin == spreadplugin.Name:
		return RuledOut, "Its SpreadPolicy keeps it off the nodes that would otherwise suit it."
	case worst.cause < allocator.InUse, worst.cause >= allocator.Constraint:
		return RuledOut, "A rule keeps it off the nodes that would otherwise suit it: " + worst.text + "."
	case worst.aboutGPUs && nearest.gpus.Free < asked && free >= asked:
		return Fragmented, fmt.Sprintf("It needs %d GPUs on one node. %d are free on the %d nodes that suit it, but at most %d on any one.",
			asked, free, alike, nearest.gpus.Free)
	}
	return Busy, fmt.Sprintf("The %d node(s) that suit it are busy, so it can run when other pods end: %s.", alike, worst.text)
}

func (q *inquiry) misses(ctx context.Context) ([]Miss, error) {
	const most = 3
	var misses []Miss
	var kinds []string
	for _, c := range q.candidates {
		if len(misses) == most || len(misses) > 0 && (c.hopeless() || len(c.objections) > len(q.candidates[0].objections)) {
			break
		}
		if slices.Contains(kinds, c.kind) {
			continue
		}
		remedies, err := q.remedies(ctx, c)
		if err != nil {
			return nil, err
		}
		miss := Miss{Node: c.node.Name, Remedies: remedies}
		for _, o := range c.objections {
			miss.Objections = append(miss.Objections, o.text)
		}
		misses, kinds = append(misses, miss), append(kinds, c.kind)
	}
	return misses, nil
}
