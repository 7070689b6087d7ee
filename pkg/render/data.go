package render

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"runtime"
	"slices"
	"strings"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/yaml"

	"gpusched.io/gpusched/pkg/snapshot"
)

// JSON prints a value, indented.
func JSON(out io.Writer, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err == nil {
		_, err = io.WriteString(out, escape(string(data), true)+"\n")
	}
	return err
}

// YAML prints a value under its JSON names.
func YAML(out io.Writer, value any) error {
	data, err := marshalYAML(value)
	if err == nil {
		_, err = out.Write(data)
	}
	return err
}

// separators spells out in a JSON text the two characters that YAML would write as line breaks.
var separators = strings.NewReplacer(`\\`, `\\`, `\u2028`, `\\u2028`, `\u2029`, `\\u2029`)

// marshalYAML escapes first, since JSON with a raw control character is not valid YAML.
func marshalYAML(value any) ([]byte, error) {
	data, err := marshalLine(value)
	if err != nil {
		return nil, err
	}
	data, err = yaml.JSONToYAML([]byte(separators.Replace(string(data))))
	// The encoder lets through the characters that reorder text.
	return []byte(escape(string(data), true)), err
}

func marshalLine(value any) ([]byte, error) {
	data, err := json.Marshal(value)
	if !isPlain(data) {
		data = []byte(Printable(string(data)))
	}
	return data, err
}

// ObjectsAsJSON prints a List with one object on each line.
func ObjectsAsJSON(out io.Writer, objects []snapshot.Object) error {
	return writeObjects(out, objects, marshalLine, `{"apiVersion":"v1","kind":"List","items":[`+"\n", ",\n", "\n]}\n")
}

// ObjectsAsYAML prints a document for each object.
func ObjectsAsYAML(out io.Writer, objects []snapshot.Object) error {
	return writeObjects(out, objects, marshalYAML, "", "---\n", "")
}

// writeObjects encodes a batch at a time on all cores.
func writeObjects(out io.Writer, objects []snapshot.Object, marshal func(any) ([]byte, error), opening, separator, closing string) error {
	const batchSize, objectsPerTask = 4096, 32
	pending, before := []byte(opening), ""
	for batch := range slices.Chunk(objects, batchSize) {
		texts, failures := make([][]byte, len(batch)), make([]error, len(batch))
		workqueue.ParallelizeUntil(context.Background(), runtime.GOMAXPROCS(0), len(batch), func(i int) { texts[i], failures[i] = marshal(batch[i]) },
			workqueue.WithChunkSize(objectsPerTask))
		if err := cmp.Or(failures...); err != nil {
			return err
		}
		for _, text := range texts {
			pending, before = append(append(pending, before...), text...), separator
		}
		if _, err := out.Write(pending); err != nil {
			return err
		}
		pending = pending[:0]
	}
	_, err := out.Write(append(pending, closing...))
	return err
}
