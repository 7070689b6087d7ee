// Package gputype gives every GPU one short type, such as h100 or a100-80gb, whichever vendor or cloud describes it.
package gputype

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Annotation restricts a pod to a comma-separated list of types, best first.
const Annotation = "gpusched.io/gpu-type"

// Unknown is the type of a GPU whose model nothing names.
const Unknown = "unknown"

const gibibyte = 1 << 30

var (
	separators = regexp.MustCompile(`\(r\)|\(tm\)|[^a-z0-9]+`)
	// noise is the words for vendors, product lines, form factors and sharing.
	noise = regexp.MustCompile(`^(nvidia|tesla|geforce|quadro|amd|instinct|radeon|intel|data|center|gpu|graphics|generation|` +
		`sxm\d*|pcie?|oam|hbm\w*|vf|hf|mega|shared|vws|)$`)
	gigabytes = regexp.MustCompile(`^(\d+)gb?$`)
	// series are words that some sources join to the number after them, and some do not.
	series = regexp.MustCompile(`^(rtx|gtx)(pro)?(a?\d+)(ada)?$`)

	// memorySizes lists, in GB, the models that are sold with more than one amount of memory.
	memorySizes = map[string][]int64{"a100": {40, 80}, "a800": {40, 80}, "v100": {16, 32}}
)

// Normalise turns a product name into a type. The memory, in bytes or zero, is used
// for models that come in several sizes if the name does not say which.
func Normalise(product string, memory int64) string {
	var words []string
	size := ""
	for _, word := range separators.Split(strings.ToLower(product), -1) {
		if word == "mig" {
			// The rest, and the memory, describe a partition.
			memory = 0
			break
		}
		if match := gigabytes.FindStringSubmatch(word); match != nil {
			size = match[1]
		} else if parts := series.FindStringSubmatch(word); parts != nil {
			words = append(words, slices.DeleteFunc(parts[1:], func(part string) bool { return part == "" })...)
		} else if !noise.MatchString(word) {
			words = append(words, word)
		}
	}
	model := strings.Join(words, "-")
	for _, gb := range memorySizes[model] {
		// Drivers report a little less than the nominal size, and clouds a little more.
		if nominal := gb * gibibyte; size == "" && memory > nominal*9/10 && memory < nominal*11/10 {
			size = strconv.FormatInt(gb, 10)
		}
	}
	if size != "" && memorySizes[model] != nil {
		return model + "-" + size + "gb"
	}
	return model
}

// Wanted is the types that a pod accepts, best first. An empty list accepts any.
type Wanted []wish

// An operator's own type is meant as written, and a product name as normalised.
type wish struct{ written, normalised string }

// Limits on the value of the Annotation.
const (
	maxListBytes   = 1024
	maxListEntries = 32
)

// CheckLimits returns an error if a value of the Annotation is too long to be parsed for every attempt.
func CheckLimits(list string) error {
	if len(list) > maxListBytes {
		return fmt.Errorf("annotation %s has %d bytes, which exceeds the limit of %d", Annotation, len(list), maxListBytes)
	}
	if count := strings.Count(list, ",") + 1; count > maxListEntries {
		return fmt.Errorf("annotation %s has %d entries, which exceeds the limit of %d", Annotation, count, maxListEntries)
	}
	return nil
}

// Parse reads the value of the Annotation.
func Parse(list string) Wanted {
	var wanted Wanted
	for entry := range strings.SplitSeq(list, ",") {
		if entry = strings.ToLower(strings.TrimSpace(entry)); entry != "" {
			wanted = append(wanted, wish{entry, Normalise(entry, 0)})
		}
	}
	return wanted
}

func (w wish) covers(gpuType string) bool {
	variant, found := strings.CutPrefix(gpuType, w.normalised)
	return gpuType == w.written || found && (variant == "" || variant[0] == '-')
}

// Rank is the position of the first entry that covers a type, or -1. An entry covers its variants: a100 covers a100-80gb.
func (w Wanted) Rank(gpuType string) int {
	if len(w) == 0 {
		return 0
	}
	return slices.IndexFunc(w, func(entry wish) bool { return entry.covers(gpuType) })
}

// DescribeAbsent names the entries that cover none of the present types, since they may be misspelt. It may be empty.
func (w Wanted) DescribeAbsent(present []string) string {
	absent := slices.DeleteFunc(slices.Clone(w), func(entry wish) bool { return slices.ContainsFunc(present, entry.covers) })
	if len(absent) == 0 {
		return ""
	}
	return fmt.Sprintf("no node has type %s; the types present are: %s", absent, cmp.Or(strings.Join(present, ", "), "none"))
}

func (w Wanted) String() string {
	written := make([]string, len(w))
	for i, entry := range w {
		written[i] = entry.written
	}
	return strings.Join(written, " or ")
}
