package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// ReadYAML is DecodeYAML for a file.
func ReadYAML(path string) ([]runtime.Object, error) {
	stream, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	objects, err := DecodeYAML(stream)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return objects, nil
}

// DecodeYAML returns an *unstructured.Unstructured for each document of a stream, or each item of a list.
func DecodeYAML(stream []byte) ([]runtime.Object, error) {
	decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(stream))
	var objects []runtime.Object
	for {
		var document runtime.RawExtension
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if len(document.Raw) == 0 {
			continue
		}
		object, err := runtime.Decode(unstructured.UnstructuredJSONScheme, document.Raw)
		if err != nil {
			return nil, err
		}
		items := []runtime.Object{object}
		if meta.IsListType(object) {
			if items, err = meta.ExtractList(object); err != nil {
				return nil, err
			}
		}
		objects = append(objects, items...)
	}
}

// KindOf names the kind of a decoded object.
func KindOf(object runtime.Object) string { return object.GetObjectKind().GroupVersionKind().Kind }
