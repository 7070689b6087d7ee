package gang

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/disruption"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/placement"
	"gpusched.io/gpusched/pkg/plugins/gpu"
)

// roster is a gang at one moment, for use without the lock.
type roster struct {
	key     key
	version uint64
	spec    *spec
	denial  error
	// pods are the members to place, of which least must be. unbound also has those that this round does without.
	pods, unbound []*v1.Pod
	least         int
	beside        []string
	limits        map[string]int
	refusedSince  time.Time
	isStarted     bool
	evictions     *disruption.Round
}

func (d *Directory) rosterOf(g *gang) *roster {
	r := &roster{key: g.key, version: g.version, spec: g.spec, denial: d.denialOf(g), limits: maps.Clone(g.limits), refusedSince: g.refusedSince}
	r.isStarted, r.evictions = g.isStarted, g.evictions
	if g.spec != nil {
		r.least = max(g.missing(), 1)
	}
	var failed []*v1.Pod
	for _, m := range d.unbound(g) {
		if r.unbound = append(r.unbound, m.pod); m.failed {
			failed = append(failed, m.pod)
		} else {
			r.pods = append(r.pods, m.pod)
		}
	}
	if len(r.pods) < r.least {
		r.pods = append(r.pods, failed...)
	}
	for _, m := range g.members {
		if m.standing == bound || m.standing == binding {
			r.beside = append(r.beside, cmp.Or(m.node, m.reservedNode))
		}
	}
	return r
}

// read turns a roster into a request. The error says what the gang lacks, other than room.
func (d *Directory) read(r *roster) (*placement.Request, error) {
	if r.spec == nil {
		return nil, cmp.Or(r.denial, d.describeMissingPodGroup(r.key))
	}
	if r.spec.conflict != "" {
		return nil, errors.New(r.spec.conflict)
	}
	if len(r.pods) < r.least {
		return nil, fmt.Errorf("only %d of the %d pods that it needs are ready to be scheduled", r.spec.minimum-r.least+len(r.pods), r.spec.minimum)
	}
	request := &placement.Request{Least: r.least, Required: r.spec.required, Preferred: r.spec.preferred, Objections: map[types.UID]placement.Objection{}}
	var lacking error
	newUsers := map[claims.Key]int{}
	for _, pod := range r.pods {
		if err := d.enrol(request, pod, newUsers); err != nil && lacking == nil {
			lacking = fmt.Errorf("member %s: %w", pod.Name, err)
		}
	}
	if len(request.Members) < r.least {
		return nil, lacking
	}
	for _, name := range r.beside {
		if node := d.fleet.Node(name); node != nil {
			request.Beside = append(request.Beside, node)
		}
	}
	return request, nil
}

func (d *Directory) describeMissingPodGroup(k key) error {
	if !k.native && !d.installed.Load() {
		return fmt.Errorf("its PodGroup does not exist, because the CRD %s is not installed", PodGroups.GroupResource())
	}
	return errors.New("its PodGroup does not exist")
}

// enrol adds a pod to the request, or says what it lacks. newUsers counts by claim the members that are to be added to it.
func (d *Directory) enrol(request *placement.Request, pod *v1.Pod, newUsers map[claims.Key]int) error {
	need, err := d.fleet.Need(gpu.WithServedClaims(d.fleet, pod))
	if err != nil {
		return err
	}
	if len(need.Abandoned) > 0 {
		return fmt.Errorf("claim %s is left over from an earlier attempt", need.Abandoned[0].Name)
	}
	objection, err := d.foresee(pod)
	if err != nil {
		return err
	}
	if err := countUser(need, newUsers); err != nil {
		return err
	}
	if objection != nil {
		request.Objections[pod.UID] = objection
	}
	request.Members = append(request.Members, need)
	return nil
}

// countUser fails if a claim could not list the pod. The write would fail only after the others had taken their devices.
func countUser(need *inventory.Need, newUsers map[claims.Key]int) error {
	joined := slices.DeleteFunc(need.Claims(), func(claim *resourceapi.ResourceClaim) bool { return claims.ReservedFor(claim, need.Pod) })
	for _, claim := range joined {
		if len(claim.Status.ReservedFor)+newUsers[claims.KeyOf(claim)] >= resourceapi.ResourceClaimReservedForMaxSize {
			return fmt.Errorf("claim %s cannot be shared by more than %d pods", claim.Name, resourceapi.ResourceClaimReservedForMaxSize)
		}
	}
	for _, claim := range joined {
		newUsers[claims.KeyOf(claim)]++
	}
	return nil
}
