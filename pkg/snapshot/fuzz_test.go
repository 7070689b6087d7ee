package snapshot

import (
	"strings"
	"testing"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/api/equality"
)

// Any text gives objects or an error that names the file, and the same objects however a system saves it.
func FuzzRead(f *testing.F) {
	f.Add("apiVersion: v1\nkind: Pod\nmetadata: {generateName: a}\nspec: {containers: [{name: a}]}\n---\n# next\napiVersion: v1\nkind: Node\nmetadata:\n  name: b\n")
	f.Add(`{"apiVersion":"resource.k8s.io/v1beta1","kind":"ResourceSliceList","items":[{"metadata":{"name":"s"},` + "\n" +
		`"spec":{"driver":"d","nodeName":"n","pool":{"name":"p"},"devices":[{"name":"g","basic":{}}]}}]}`)
	f.Add(`[{"apiVersion":"batch/v1","kind":"Job","metadata":{"name":"j"},"spec":{"template":{"spec":{"containers":[{}]}}}}]`)
	read := func(text string) (*Snapshot, error) {
		return Reader{Namespace: "default", MaxSize: DefaultMaxSize, Stdin: strings.NewReader(text)}.Read(standardInput)
	}
	f.Fuzz(func(t *testing.T, text string) {
		clean, err := read(text)
		if err != nil {
			if !strings.Contains(err.Error(), "standard input") {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		if utf8.ValidString(text) && !strings.ContainsAny(text, "\r\ufeff") {
			for _, lineEnd := range []string{"\r\n", "\r"} {
				other, err := read("\ufeff" + strings.ReplaceAll(text, "\n", lineEnd))
				if err != nil || !equality.Semantic.DeepEqual(clean.Objects(), other.Objects()) {
					t.Errorf("lines that end in %q give other objects, or the error %v", lineEnd, err)
				}
			}
		}
		clean.Mend()
		clean.Redact()
	})
}
