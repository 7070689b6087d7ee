package allocator

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	resourceapi "k8s.io/api/resource/v1"

	"gpusched.io/gpusched/internal/fleet"
)

const smallBudget = 50_000

// each makes n one-off requests.
func each(n int, request func(i int) fleet.Request) (parts []fleet.Part) {
	for i := range n {
		parts = append(parts, request(i).Named(fmt.Sprint("request-", i)))
	}
	return parts
}

func claimsOf(n int, parts ...fleet.Part) (claims []*resourceapi.ResourceClaim) {
	for i := range n {
		claims = append(claims, fleet.Claim(fmt.Sprint("claim-", i), parts...))
	}
	return claims
}

func mig(profile string, count int) fleet.Request {
	return fleet.MIG(profile, count).Named("mig-" + profile)
}

func shares(gibibytes ...int) []*resourceapi.ResourceClaim {
	return oneClaim(each(len(gibibytes), func(i int) fleet.Request { return fleet.MemoryShare(fmt.Sprint(gibibytes[i], "Gi")) })...)
}

func numbers(first, count int) (all []int) {
	for i := range count {
		all = append(all, first+i)
	}
	return all
}

// rooted has a GPU and a NIC on the numbered PCIe root for each entry.
func rooted(gpuRoots, nicRoots []int) fleet.Machine {
	m := fleet.H100WithNICs("node")
	for s, roots := range [][]int{gpuRoots, nicRoots} {
		spec := &m.Slices[s].Spec
		model := spec.Devices[0]
		spec.Devices = nil
		for i, root := range roots {
			device := *model.DeepCopy()
			device.Name = fmt.Sprint("device-", i)
			device.Attributes[fleet.PCIeRoot] = resourceapi.DeviceAttribute{StringValue: new(fmt.Sprint("root-", root))}
			spec.Devices = append(spec.Devices, device)
		}
	}
	return m
}

func notOnRoot(root int) fleet.Request {
	return fleet.GPUs(1).Where(fmt.Sprintf(`device.attributes["resource.kubernetes.io"].pcieRoot != "root-%d"`, root))
}

type hardCase struct {
	machine fleet.Machine
	held    []string
	claims  []*resourceapi.ResourceClaim
	want    Verdict
}

func (h hardCase) check(t *testing.T) {
	c := clusterOf(h.machine).holdDevices("node", h.held...)
	q, _ := c.shape(t, h.claims...).Question(c.site(c.nodes[0]), ample())
	const generous = 400 * smallBudget
	verdict := q.searchWith(&c.catalog.solver, generous).Verdict
	spent := generous - c.catalog.solver.steps
	t.Logf("%d steps", spent)
	if verdict != h.want || q.Search(smallBudget).Verdict != h.want {
		t.Errorf("verdict %d after %d steps, want %d within %d", verdict, spent, h.want, smallBudget)
	}
}

func TestHardClaimsOnWholeDevices(t *testing.T) {
	gpu := func(int) fleet.Request { return fleet.GPUs(1) }
	eight, twice := numbers(0, 8), slices.Repeat(numbers(0, 8), 2)
	crowded := func(i int) fleet.Request {
		return notOnRoot(100 + i).Where(`int(device.attributes["resource.kubernetes.io"].pcieRoot.substring(5)) < 31`)
	}
	pair := []fleet.Part{fleet.GPUs(1), fleet.NICs(1), fleet.Match(fleet.PCIeRoot)}
	fewer := fleet.FirstAvailable("gpus", fleet.GPUs(4).Named("four"), fleet.GPUs(3).Named("three"), fleet.GPUs(2).Named("two"))
	for name, h := range map[string]hardCase{
		"32 of 31":                         {machine: fleet.H100("node", 31), claims: oneClaim(fleet.GPUs(32))},
		"32 requests on 31":                {machine: fleet.H100("node", 31), claims: oneClaim(each(32, gpu)...)},
		"65 claims on 64":                  {machine: fleet.H100("node", 64), claims: claimsOf(65, fleet.GPUs(1))},
		"56 of 64":                         {machine: fleet.H100("node", 64), claims: claimsOf(2, fleet.GPUs(28)), want: Fits},
		"17 unlike requests on 16":         {machine: rooted(numbers(0, 16), nil), claims: oneClaim(each(17, notOnRoot)...)},
		"32 unlike requests on 128":        {machine: rooted(numbers(0, 128), nil), claims: oneClaim(each(32, notOnRoot)...), want: Fits},
		"32 requests want 31 of 128":       {machine: rooted(numbers(0, 128), nil), claims: oneClaim(each(32, crowded)...)},
		"32 on one root of 128":            {machine: rooted(slices.Repeat(eight, 16), nil), claims: oneClaim(append(each(32, gpu), fleet.Match(fleet.PCIeRoot))...)},
		"32 on 31 distinct roots":          {machine: rooted(slices.Repeat(numbers(0, 31), 4), nil), claims: oneClaim(append(each(32, gpu), fleet.Distinct(fleet.PCIeRoot))...)},
		"9 unlike on 8 distinct roots":     {machine: rooted(twice, nil), claims: oneClaim(append(each(9, notOnRoot), fleet.Distinct(fleet.PCIeRoot))...)},
		"9 pairs on 8 roots":               {machine: rooted(twice, eight), claims: oneClaim(fleet.GPUNICPairs(9))},
		"8 pairs on 8 roots":               {machine: rooted(twice, eight), claims: oneClaim(fleet.GPUNICPairs(8)), want: Fits},
		"9 pairs on uneven roots":          {machine: rooted(slices.Concat(eight, eight[:4]), slices.Concat(eight, eight[4:])), claims: oneClaim(fleet.GPUNICPairs(9))},
		"9 pair claims on uneven roots":    {machine: rooted(slices.Concat(eight, eight[:4]), slices.Concat(eight, eight[4:])), claims: claimsOf(9, pair...)},
		"9 twos on roots of three":         {machine: rooted(slices.Repeat(eight, 3), nil), claims: claimsOf(9, fleet.GPUs(2), fleet.Match(fleet.PCIeRoot))},
		"9 with fallbacks on 17":           {machine: fleet.H100("node", 17), claims: claimsOf(9, fewer)},
		"9 with fallbacks, roots of three": {machine: rooted(slices.Repeat(eight, 3), nil), claims: claimsOf(9, fewer, fleet.Match(fleet.PCIeRoot))},
		"9 pairs and twos on roots of two": {
			machine: rooted(slices.Concat(twice, numbers(8, 4)), eight),
			claims:  slices.Concat(claimsOf(4, pair...), claimsOf(5, fleet.GPUs(2), fleet.Match(fleet.PCIeRoot))),
		},
		"two All that exceed one claim": {machine: rooted(numbers(0, 17), numbers(0, 16)), claims: oneClaim(fleet.GPUs(1).All(), fleet.NICs(1).All())},
	} {
		t.Run(name, h.check)
	}
}

func TestHardClaimsOnPartitions(t *testing.T) {
	sameGPU := fleet.Match(fleet.ParentUUID)
	large := fleet.FirstAvailable("large", mig("7g.80gb", 1), mig("4g.40gb", 1), mig("3g.40gb", 1))
	var scattered []string
	for gpu := range 8 {
		scattered = append(scattered, fmt.Sprintf("gpu-%d-mig-1g10gb-19-%d", gpu, gpu%7))
	}
	for name, h := range map[string]hardCase{
		"17 where 16 fit":         {claims: oneClaim(mig("3g.40gb", 17))},
		"16 where 16 fit":         {claims: oneClaim(mig("3g.40gb", 16)), want: Fits},
		"17 claims where 16 fit":  {claims: claimsOf(17, mig("3g.40gb", 1))},
		"25 where 24 fit":         {claims: oneClaim(mig("2g.20gb", 25))},
		"57 where 56 fit":         {claims: claimsOf(3, mig("1g.10gb", 19))},
		"56 where 56 fit":         {claims: claimsOf(2, mig("1g.10gb", 28)), want: Fits},
		"9 with media engines":    {claims: oneClaim(mig("1g.10gb+me", 9))},
		"4g and 3g":               {claims: oneClaim(mig("4g.40gb", 8), mig("3g.40gb", 9))},
		"4g and 2g":               {claims: oneClaim(mig("4g.40gb", 8), mig("2g.20gb", 9))},
		"3g and 1g":               {claims: oneClaim(mig("3g.40gb", 15), mig("1g.10gb", 5))},
		"3g, 2g and 1g":           {claims: oneClaim(mig("3g.40gb", 12), mig("2g.20gb", 6), mig("1g.10gb", 5))},
		"3g, 2g and 1g that fit":  {claims: oneClaim(mig("3g.40gb", 8), mig("2g.20gb", 12), mig("1g.10gb", 8)), want: Fits},
		"four profiles":           {claims: oneClaim(mig("4g.40gb", 6), mig("2g.20gb", 13), mig("1g.20gb", 2), mig("1g.10gb", 2))},
		"five profiles":           {claims: oneClaim(mig("7g.80gb", 1), mig("4g.40gb", 5), mig("3g.40gb", 2), mig("2g.20gb", 10), mig("1g.10gb", 3))},
		"five profiles that fit":  {claims: oneClaim(mig("7g.80gb", 1), mig("4g.40gb", 3), mig("3g.40gb", 4), mig("2g.20gb", 8), mig("1g.10gb", 9)), want: Fits},
		"a mix in several claims": {claims: claimsOf(3, mig("4g.40gb", 2), mig("2g.20gb", 4), mig("3g.40gb", 1), mig("1g.10gb", 1))},
		"a mix on used GPUs":      {held: scattered, claims: oneClaim(mig("3g.40gb", 8), mig("2g.20gb", 9), mig("1g.10gb", 2))},
		"a mix that only an idle GPU holds": {
			held: []string{"gpu-0-mig-1g10gbme-20-6"}, claims: oneClaim(mig("2g.20gb", 2), mig("1g.10gb", 3), sameGPU), want: Fits,
		},
		"8 on one GPU":               {claims: oneClaim(mig("1g.10gb", 8), sameGPU)},
		"a mix on one GPU":           {claims: oneClaim(mig("4g.40gb", 1), mig("2g.20gb", 2), sameGPU)},
		"9 mixes, each on one GPU":   {claims: claimsOf(9, mig("2g.20gb", 1), mig("1g.10gb", 2), sameGPU)},
		"8 full GPUs":                {claims: claimsOf(8, mig("3g.40gb", 1), mig("2g.20gb", 1), mig("1g.10gb", 2), sameGPU), want: Fits},
		"9 fours, each on one GPU":   {claims: claimsOf(9, mig("1g.10gb", 4), sameGPU)},
		"two mixes, each on one GPU": {claims: slices.Concat(claimsOf(5, mig("1g.10gb", 4), sameGPU), claimsOf(4, mig("2g.20gb", 2), sameGPU))},
		"9 on distinct GPUs":         {claims: oneClaim(mig("1g.10gb", 5), mig("2g.20gb", 4), fleet.Distinct(fleet.ParentUUID))},
		"17 with fallbacks":          {claims: claimsOf(17, large)},
		"16 with fallbacks":          {claims: claimsOf(16, large), want: Fits},
		"9 fallbacks on one GPU":     {claims: claimsOf(9, large, mig("1g.10gb", 1), sameGPU)},
	} {
		h.machine = fleet.MIGH100("node", 8)
		t.Run(name, h.check)
	}
}

// The two devices draw alike on their counters, and yet cannot trade places.
func TestSharesOfRivalPartitions(t *testing.T) {
	m := fleet.MIGH100("node", 1)
	small := m.Slices[1].Spec.Devices[0]
	small.AllowMultipleAllocations = new(true)
	large := *small.DeepCopy()
	large.Name, large.Capacity["memory"] = "gpu-1", resourceapi.DeviceCapacity{Value: *quantity("160Gi")}
	for _, d := range []resourceapi.Device{small, large} {
		maps.DeleteFunc(d.Capacity, func(name resourceapi.QualifiedName, _ resourceapi.DeviceCapacity) bool { return name != "memory" })
	}
	m.Slices[1].Spec.Devices = []resourceapi.Device{small, large}
	hardCase{machine: m, claims: shares(60, 60), want: Fits}.check(t)
}

func TestHardClaimsOnShares(t *testing.T) {
	for name, h := range map[string]hardCase{
		"17 where 16 fit":          {claims: shares(slices.Repeat([]int{30}, 17)...)},
		"9 sizes above a half":     {claims: shares(numbers(41, 9)...)},
		"17 sizes above a third":   {claims: shares(numbers(27, 17)...)},
		"more than there is":       {claims: shares(numbers(5, 32)...)},
		"9 large among small ones": {claims: shares(slices.Concat(numbers(41, 9), numbers(1, 12))...)},
		"no room beside the large": {claims: shares(slices.Concat(numbers(55, 7), numbers(26, 4), numbers(1, 5))...)},
		"28 sizes that fit":        {claims: shares(numbers(8, 28)...), want: Fits},
		"16 sizes that just fit":   {claims: shares(slices.Concat(numbers(32, 8), numbers(41, 8))...), want: Fits},
	} {
		h.machine = fleet.SharedH100("node", 8)
		t.Run(name, h.check)
	}
}
