package snapshot

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"regexp"

	yamlv3 "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/util/sets"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

var lineEnd = regexp.MustCompile("\r\n?")

// document is one JSON value or YAML document of a file.
type document struct {
	json json.RawMessage
	// duplicateKeys are those below the top level. The later value counts, as in kubectl.
	duplicateKeys []error
}

// splitDocuments ends at the first error. It calls charge with the number of bytes that YAML aliases add.
func splitDocuments(data []byte, charge func(size int64) error) iter.Seq2[document, error] {
	return func(yield func(document, error) bool) {
		text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
		// YAML ends a line at a lone CR too, but the reader would then see one document.
		sections := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(lineEnd.ReplaceAllLiteral(text, []byte("\n")))))
		for err == nil {
			if text, err = sections.Read(); err != nil {
				break
			}
			for utilyaml.IsJSONBuffer(text) {
				var d document
				decoder := json.NewDecoder(bytes.NewReader(text))
				if decoder.Decode(&d.json) != nil {
					break // YAML's flow style begins with a brace too.
				}
				if text = text[decoder.InputOffset():]; !yield(d, nil) {
					return
				}
			}
			if len(bytes.TrimSpace(text)) > 0 {
				var d document
				if d, err = convertYAML(text, charge); err == nil && !yield(d, nil) {
					return
				}
			}
		}
		if !errors.Is(err, io.EOF) {
			yield(document{}, err)
		}
	}
}

func convertYAML(text []byte, charge func(size int64) error) (document, error) {
	var root yamlv3.Node
	decoder := yamlv3.NewDecoder(bytes.NewReader(text))
	if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
		return document{json: json.RawMessage("null")}, nil
	} else if err != nil {
		return document{}, err
	}
	if err := decoder.Decode(&yamlv3.Node{}); !errors.Is(err, io.EOF) {
		return document{}, errors.New("there is more text after the end of the object; separate objects with a line of ---")
	}
	if duplicates := listDuplicateKeys(root.Content[0]); len(duplicates) > 0 {
		return document{}, fmt.Errorf("%w; separate objects with a line of ---", duplicates[0])
	}
	walker := yamlWalker{sizes: map[*yamlv3.Node]float64{}}
	walker.measure(&root)
	if err := charge(int64(min(walker.aliasedSize, math.MaxInt64/2))); err != nil {
		return document{}, err
	}
	converted, err := yaml.YAMLToJSON(text)
	return document{json: converted, duplicateKeys: walker.duplicateKeys}, err
}

func listDuplicateKeys(node *yamlv3.Node) (duplicates []error) {
	keys := sets.New[string]()
	for i := 0; node.Kind == yamlv3.MappingNode && i < len(node.Content); i += 2 {
		key := node.Content[i]
		if keys.Has(key.Value) && key.Tag != "!!merge" {
			duplicates = append(duplicates, fmt.Errorf("line %d: duplicate key %q", key.Line, key.Value))
		}
		keys.Insert(key.Value)
	}
	return duplicates
}

// yamlWalker visits each node of a document once. Sizes are floats because aliases can make them exceed any integer.
type yamlWalker struct {
	// sizes has the expanded size of each node with an anchor.
	sizes         map[*yamlv3.Node]float64
	aliasedSize   float64
	duplicateKeys []error
}

// measure returns about how many bytes a node has with its aliases expanded.
func (w *yamlWalker) measure(node *yamlv3.Node) float64 {
	if node.Kind == yamlv3.AliasNode {
		w.aliasedSize += w.sizes[node.Alias]
		return w.sizes[node.Alias]
	}
	w.duplicateKeys = append(w.duplicateKeys, listDuplicateKeys(node)...)
	size := float64(len(node.Value) + len(`"",`))
	for _, child := range node.Content {
		size += w.measure(child)
	}
	if node.Anchor != "" {
		w.sizes[node] = size
	}
	return size
}
