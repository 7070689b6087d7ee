package allocator

import (
	"hash/maphash"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// field is one attribute or capacity of devices, by its fully qualified name.
type field struct {
	name     resourceapi.QualifiedName
	capacity bool
}

// everyField stands for all attributes and capacities at once.
var everyField = field{}

// column is one field over all devices of a pool. It is built when first read.
type column struct {
	// values holds the zero digest where a device lacks the field.
	values []digest
	sum    digest
	// isText marks the strings, and blurredSum is sum with all of them taken for one.
	isText     []bool
	blurredSum digest
	isUniform  bool
}

// reading is one use of a field by a selector or a capacity request.
type reading struct {
	field
	// texts is set if the field is only compared with these strings, sorted. All other
	// strings are then alike, so that naming one uuid does not make every GPU a case of its own.
	texts *[]digest
}

var otherText = digest{'t'}

func (r reading) names(value digest) bool {
	// Most lists have one entry, and this runs for every device of a fleet.
	const maxLinearSearch = 16
	if len(*r.texts) <= maxLinearSearch {
		return slices.Contains(*r.texts, value)
	}
	_, found := slices.BinarySearchFunc(*r.texts, value, compareDigests)
	return found
}

// valueOf is all that the reading can tell of one device.
func (r reading) valueOf(p *Pool, device int) digest {
	c := p.column(r.field)
	if r.texts != nil && c.isText[device] && !r.names(c.values[device]) {
		return otherText
	}
	return c.values[device]
}

// sumOf is equal for pools that the reading cannot tell apart.
func (r reading) sumOf(p *Pool) digest {
	c := p.column(r.field)
	// A value that all devices have, such as the product, is shared by other pools too. That spares the scan.
	if r.texts == nil || c.isUniform || slices.ContainsFunc(c.values, r.names) {
		return c.sum
	}
	return c.blurredSum
}

func (p *Pool) column(f field) *column {
	if c := p.columns[f]; c != nil {
		return c
	}
	if p.absentColumn != nil && f != everyField {
		if _, found := slices.BinarySearch(p.fieldHashes, p.hashField(f)); !found {
			return p.absentColumn
		}
	}
	c := &column{values: make([]digest, len(p.devices)), isText: make([]bool, len(p.devices)), isUniform: len(p.devices) > 1}
	for i, d := range p.devices {
		c.values[i] = fieldValue(d.api, p.ID.Driver, f)
		attribute, found := lookup(d.api.Attributes, p.ID.Driver, f.name)
		blurred := c.values[i]
		if c.isText[i] = found && !f.capacity && attribute.StringValue != nil; c.isText[i] {
			blurred = otherText
		}
		c.sum, c.blurredSum, c.isUniform = c.sum.then(c.values[i]), c.blurredSum.then(blurred), c.isUniform && c.values[i] == c.values[0]
	}
	if len(p.columns) >= 2*resourceapi.ResourceSliceMaxAttributesAndCapacitiesPerDevice {
		clear(p.columns)
	}
	p.columns[f] = c
	if p.absentColumn == nil && !slices.ContainsFunc(c.values, func(value digest) bool { return value != digest{} }) {
		// Claims can ask for any number of names that no device has, and each would cost a scan of every pool.
		p.absentColumn, p.fieldHashes = c, p.listFieldHashes()
	}
	return c
}

// hashField is equal for a name with and without the driver's domain.
func (p *Pool) hashField(f field) uint64 {
	if domain, id, isQualified := strings.Cut(string(f.name), "/"); isQualified && domain == p.ID.Driver {
		f.name = resourceapi.QualifiedName(id)
	}
	return maphash.Comparable(seeds[0], f)
}

// listFieldHashes returns the sorted hashes of the fields that any device has.
func (p *Pool) listFieldHashes() []uint64 {
	hashes := sets.New[uint64]()
	for _, d := range p.devices {
		for name := range d.api.Attributes {
			hashes.Insert(p.hashField(field{name: name}))
		}
		for name := range d.api.Capacity {
			hashes.Insert(p.hashField(field{name: name, capacity: true}))
		}
	}
	return sets.List(hashes)
}

func fieldValue(api *resourceapi.Device, driver string, f field) digest {
	var sum digest
	switch {
	case f == everyField:
		for name, attribute := range api.Attributes {
			sum = sum.and(digestOf(name).then(attributeValue(attribute)))
		}
		for name, capacity := range api.Capacity {
			sum = sum.and(digestOf(capacity.Value.String()).then(digestOf(name)))
		}
	case f.capacity:
		if capacity, found := lookup(api.Capacity, driver, f.name); found {
			sum = digestOf(capacity.Value.String())
		}
	default:
		if attribute, found := lookup(api.Attributes, driver, f.name); found {
			sum = attributeValue(attribute)
		}
	}
	return sum
}

func attributeValue(attribute resourceapi.DeviceAttribute) digest {
	switch {
	case attribute.StringValue != nil:
		return digestOf(*attribute.StringValue)
	case attribute.IntValue != nil:
		return digestOf([2]int64{'i', *attribute.IntValue})
	case attribute.BoolValue != nil:
		return digestOf(*attribute.BoolValue).then(digest{'b'})
	case attribute.VersionValue != nil:
		return digestOf(*attribute.VersionValue).then(digest{'v'})
	}
	list := attribute // Keeps the scalar cases off the heap.
	return digestMessage(&list)
}

// scalar reads a list of one value as that value, which is what it means to a
// constraint. It is false for longer lists.
func scalar(a resourceapi.DeviceAttribute) (resourceapi.DeviceAttribute, bool) {
	switch {
	case len(a.IntValues) == 1:
		return resourceapi.DeviceAttribute{IntValue: &a.IntValues[0]}, true
	case len(a.BoolValues) == 1:
		return resourceapi.DeviceAttribute{BoolValue: &a.BoolValues[0]}, true
	case len(a.StringValues) == 1:
		return resourceapi.DeviceAttribute{StringValue: &a.StringValues[0]}, true
	case len(a.VersionValues) == 1:
		return resourceapi.DeviceAttribute{VersionValue: &a.VersionValues[0]}, true
	}
	return a, a.IntValue != nil || a.BoolValue != nil || a.StringValue != nil || a.VersionValue != nil
}
