package render

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"sigs.k8s.io/yaml"

	"gpusched.io/gpusched/pkg/whatif"
)

// No text steers a terminal or adds a line in any format, and JSON and YAML give it back unchanged.
func FuzzEscaping(f *testing.F) {
	for _, text := range []string{"plain", "a\x1b[2J\r\n\tb\x7f", "\u009b\u0085\u2028", "a\u202eb", "a\n\u2028", "\xff\xfe", "\ufeff\uffff", `\u202e "%s" 👩‍💻`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		answer := whatif.Simulation{Pods: []whatif.Placement{{Namespace: "next", Name: text, Reason: text}}}
		var table, asJSON, asYAML strings.Builder
		if err := errors.Join(Simulation(&table, answer, Style{}), JSON(&asJSON, answer), YAML(&asYAML, answer)); err != nil {
			t.Fatal(err)
		}
		steers := func(r rune) bool {
			return r != '\n' && unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
		}
		if all := table.String() + asJSON.String() + asYAML.String(); !utf8.ValidString(all) || strings.ContainsFunc(all, steers) {
			t.Errorf("unsafe output: %q", all)
		}
		if lines := strings.Count(table.String(), "\n"); lines != 5 {
			t.Errorf("the table has %d lines: %q", lines, &table)
		}
		var fromJSON, fromYAML whatif.Simulation
		if err := errors.Join(json.Unmarshal([]byte(asJSON.String()), &fromJSON), yaml.Unmarshal([]byte(asYAML.String()), &fromYAML)); err != nil {
			t.Fatal(err)
		}
		if fromYAML.Pods[0].Namespace != "next" {
			t.Errorf("the text spills into other fields: %q", &asYAML)
		}
		// Outside double quotes, YAML has no escapes, so there these stay spelt out.
		spelt := strings.ContainsFunc(text, func(r rune) bool { return unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp) })
		if utf8.ValidString(text) && (fromJSON.Pods[0].Name != text || fromYAML.Pods[0].Name != text && !spelt) {
			t.Errorf("%q comes back as %q from JSON and %q from YAML", text, fromJSON.Pods[0].Name, fromYAML.Pods[0].Name)
		}
	})
}
