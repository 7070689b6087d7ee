package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	kubejson "sigs.k8s.io/json"
)

// maxListDepth bounds the nesting of lists, since each level is parsed once more.
const maxListDepth = 8

// podSpecField matches the JSON of an object that has containers or GPU resources.
var podSpecField = regexp.MustCompile(`"containers"\s*:\s*\[|/gpu"\s*:`)

// entry is a document, or an item of a list.
type entry struct {
	header
	origin string
	raw    json.RawMessage
	// depth is the number of lists that contain it.
	depth int
	// object is nil for a kind that is skipped. hasPodSpec is set only for those.
	object     Object
	hasPodSpec bool
	// doubts are the fields that were ignored. They may be typos, or come from a newer Kubernetes.
	doubts []error
}

type header struct {
	metav1.TypeMeta
	Metadata struct{ Name string }
	Items    []json.RawMessage
}

func (e *entry) place() string {
	if name := strings.TrimSpace(e.Kind + " " + e.Metadata.Name); name != "" {
		return fmt.Sprintf("%s (%s)", e.origin, name)
	}
	return e.origin
}

// decodeFile calls charge with the number of bytes that YAML aliases add.
func decodeFile(name string, data []byte, namespace string, charge func(size int64) error) ([]*entry, error) {
	var documents []*entry
	number := 0
	for d, err := range splitDocuments(data, charge) {
		number++
		e := &entry{origin: fmt.Sprintf("%s: document %d", name, number), raw: d.json, doubts: d.duplicateKeys}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", e.origin, err)
		}
		if string(e.raw) != "null" {
			documents = append(documents, e)
		}
	}
	return decodeEntries(documents, namespace)
}

// decodeEntries puts the items of each list in its place.
func decodeEntries(entries []*entry, namespace string) ([]*entry, error) {
	decoded, failures := make([][]*entry, len(entries)), make([]error, len(entries))
	workqueue.ParallelizeUntil(context.Background(), runtime.GOMAXPROCS(0), len(entries), func(i int) {
		decoded[i], failures[i] = entries[i].decode(namespace)
	})
	return slices.Concat(decoded...), cmp.Or(failures...)
}

func (e *entry) decode(namespace string) ([]*entry, error) {
	var err error
	isArray := bytes.HasPrefix(e.raw, []byte("["))
	switch {
	case isArray:
		err = json.Unmarshal(e.raw, &e.Items)
	case bytes.HasPrefix(e.raw, []byte("{")):
		err = json.Unmarshal(e.raw, &e.header)
	default:
		err = errors.New("this is plain text, not a Kubernetes object")
	}
	itemKind, isList := strings.CutSuffix(e.Kind, "List")
	if err == nil && (isArray || isList) && e.depth == maxListDepth {
		err = fmt.Errorf("lists are nested more than %d deep", maxListDepth)
	}
	if err == nil && (isArray || isList) {
		items := make([]*entry, len(e.Items))
		for i, raw := range e.Items {
			items[i] = &entry{origin: fmt.Sprintf("%s, item %d", e.origin, i+1), raw: raw, depth: e.depth + 1}
			// The API server leaves these out of the items of a typed list.
			items[i].APIVersion, items[i].Kind = e.APIVersion, itemKind
		}
		if e.raw, e.Items = nil, nil; len(items) > 0 {
			items[0].doubts = e.doubts
		}
		return decodeEntries(items, namespace)
	}
	if err == nil {
		err = e.decodeObject(namespace)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", e.place(), err)
	}
	e.raw = nil
	return []*entry{e}, nil
}

func (e *entry) decodeObject(namespace string) error {
	if e.Kind == "" || e.APIVersion == "" {
		return errors.New("an object needs both apiVersion and kind")
	}
	saved := e.GroupVersionKind()
	k := kindNamed(saved.GroupKind())
	switch {
	case k == nil && e.APIVersion == "v1" && len(e.Items) > 0:
		return errors.New("an object with items needs kind List")
	case k == nil && len(content.IsCIdentifier(strings.ReplaceAll(e.Kind, "-", ""))) > 0:
		return fmt.Errorf("kind %q has characters that no kind can have", e.Kind)
	case k == nil:
		e.hasPodSpec = podSpecField.Match(e.raw)
		return nil
	case k.Kind != e.Kind:
		return fmt.Errorf("the kind is spelt %s", k.Kind)
	}
	if !slices.Contains(k.versions(), saved.Version) {
		return fmt.Errorf("apiVersion %s is not supported; use %s", e.APIVersion, k.GroupVersion())
	}
	object, err := scheme.New(saved)
	if err != nil {
		return err
	}
	unknownFields, err := kubejson.UnmarshalStrict(e.raw, object)
	if e.doubts = append(e.doubts, unknownFields...); err != nil {
		return err
	}
	Default(object)
	if e.object, err = k.current(object); err != nil {
		return err
	}
	if k.is(namespaced) {
		e.object.SetNamespace(cmp.Or(e.object.GetNamespace(), namespace))
	} else {
		e.object.SetNamespace("")
	}
	return check(e.object)
}
