package allocator

import (
	"cmp"
	"hash/maphash"
)

// digest is a 128-bit fingerprint, keyed afresh in each process. Equal digests
// are taken for equal content.
type digest [2]uint64

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func digestOf[T comparable](value T) digest {
	return digest{maphash.Comparable(seeds[0], value), maphash.Comparable(seeds[1], value)}
}

func digestBytes(data []byte) digest {
	return digest{maphash.Bytes(seeds[0], data), maphash.Bytes(seeds[1], data)}
}

func compareDigests(a, b digest) int {
	if a[0] != b[0] {
		return cmp.Compare(a[0], b[0])
	}
	return cmp.Compare(a[1], b[1])
}

// then fingerprints d followed by next.
func (d digest) then(next digest) digest {
	return digestOf([2]digest{d, next})
}

// and fingerprints d and other in no particular order, as a walk over a map needs.
func (d digest) and(other digest) digest {
	return digest{d[0] + other[0], d[1] + other[1]}
}

// digestMessage fingerprints an API type by its protobuf encoding, which sorts maps.
// Encoding a Quantity writes its cached string, so a message that points to shared quantities must be copied first.
func digestMessage(message interface{ Marshal() ([]byte, error) }) digest {
	data, _ := message.Marshal() // Generated encoders of these types cannot fail.
	return digestBytes(data)
}
