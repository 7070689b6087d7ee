package allocator

// partition is a union-find structure in which each group is led by its lowest member.
type partition []int32

func newPartition(size int) partition {
	p := make(partition, size)
	for i := range p {
		p[i] = int32(i)
	}
	return p
}

func (p partition) leader(member int32) int32 {
	for p[member] != member {
		p[member] = p[p[member]]
		member = p[member]
	}
	return member
}

// joinFirst groups member with *first, or makes it the first if that is still negative.
func (p partition) joinFirst(first *int32, member int32) {
	if *first < 0 {
		*first = member
		return
	}
	a, b := p.leader(*first), p.leader(member)
	p[max(a, b)] = min(a, b)
}

// groups lists the groups and their members in ascending order.
func (p partition) groups() [][]int32 {
	sizes, position, count := make([]int32, len(p)), make([]int32, len(p)), 0
	for i := range int32(len(p)) {
		if sizes[p.leader(i)]++; p[i] == i {
			count++
		}
	}
	groups, members := make([][]int32, 0, count), make([]int32, len(p))
	for i := range int32(len(p)) {
		leader := p.leader(i)
		if leader == i {
			position[i] = int32(len(groups))
			groups, members = append(groups, members[:0:sizes[i]]), members[sizes[i]:]
		}
		groups[position[leader]] = append(groups[position[leader]], i)
	}
	return groups
}
