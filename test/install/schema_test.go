package install

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	configv1 "k8s.io/kube-scheduler/config/v1"

	"gpusched.io/gpusched/pkg/plugins/gpu"
	"gpusched.io/gpusched/pkg/plugins/handshake"
	"gpusched.io/gpusched/pkg/plugins/starvation"
)

const (
	schemaPath = "../../manifests/values.schema.json"
	// definitionsStart precedes the generated part of the schema, which extends to the end of the file.
	definitionsStart = "\n  \"$defs\": {\n"
	// maxPropertyLength keeps a line within 120 characters, with its indentation and punctuation.
	maxPropertyLength = 107
	// durationDefinition accepts the syntax of time.ParseDuration.
	durationDefinition = `    "duration": {
      "type": "string",
      "pattern": "^[-+]?(0|(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$"
    }`
)

var writeSchema = flag.Bool("write-schema", false, "rewrite $defs in "+schemaPath)

// schemaGenerator derives JSON Schema definitions from Go types. Like the scheduler's decoder, they
// reject unknown fields and accept null.
type schemaGenerator struct {
	t *testing.T
	// definitions holds the formatted JSON of each struct type, by PACKAGE.TYPE.
	definitions map[string]string
}

// listPluginArgs returns the type of each plugin's args, by plugin name.
func (g schemaGenerator) listPluginArgs() map[string]reflect.Type {
	argsTypes := map[string]reflect.Type{
		gpu.Name:        reflect.TypeFor[gpu.Args](),
		handshake.Name:  reflect.TypeFor[handshake.Args](),
		starvation.Name: reflect.TypeFor[starvation.Args](),
	}
	scheme := runtime.NewScheme()
	if err := configv1.AddToScheme(scheme); err != nil {
		g.t.Fatal(err)
	}
	for kind, goType := range scheme.KnownTypes(configv1.SchemeGroupVersion) {
		if pluginName, isArgs := strings.CutSuffix(kind, "Args"); isArgs {
			argsTypes[pluginName] = goType
		}
	}
	return argsTypes
}

func (g schemaGenerator) formatType(goType reflect.Type) string {
	formatNullable := func(jsonType, keywords string) string {
		return fmt.Sprintf(`{"type": [%q, "null"]%s}`, jsonType, keywords)
	}
	switch kind := goType.Kind(); {
	case kind == reflect.Pointer && goType.Elem() == reflect.TypeFor[metav1.Duration]():
		return `{"anyOf": [{"$ref": "#/$defs/duration"}, {"type": "null"}]}`
	case kind == reflect.Pointer:
		return g.formatType(goType.Elem())
	case goType == reflect.TypeFor[metav1.Duration]():
		return `{"$ref": "#/$defs/duration"}`
	case goType == reflect.TypeFor[runtime.RawExtension]():
		return formatNullable("object", "")
	case reflect.PointerTo(goType).Implements(reflect.TypeFor[json.Unmarshaler]()):
		// The JSON form of such a type cannot be derived from its kind.
	case kind == reflect.String || goType == reflect.TypeFor[[]byte]():
		return formatNullable("string", "")
	case kind == reflect.Bool:
		return formatNullable("boolean", "")
	case reflect.Zero(goType).CanInt():
		return formatNullable("integer", "")
	case reflect.Zero(goType).CanFloat():
		return formatNullable("number", "")
	case kind == reflect.Slice:
		return formatNullable("array", `, "items": `+g.formatType(goType.Elem()))
	case kind == reflect.Map:
		return formatNullable("object", `, "additionalProperties": `+g.formatType(goType.Elem()))
	case kind == reflect.Struct:
		return fmt.Sprintf(`{"$ref": "#/$defs/%s"}`, g.defineStruct(goType))
	}
	g.t.Fatalf("formatType has no case for %s", goType)
	return ""
}

// defineStruct adds goType to g.definitions, and returns its key.
func (g schemaGenerator) defineStruct(goType reflect.Type) string {
	key := path.Base(goType.PkgPath()) + "." + goType.Name()
	if _, exists := g.definitions[key]; exists {
		return key
	}
	keywords := []string{
		`"type": ["object", "null"]`,
		`"additionalProperties": false`,
		"\"properties\": {\n        " + strings.Join(g.formatFields(goType), ",\n        ") + "\n      }",
	}
	if goType == reflect.TypeFor[configv1.PluginConfig]() {
		var conditions []string
		argsTypes := g.listPluginArgs()
		for _, pluginName := range slices.Sorted(maps.Keys(argsTypes)) {
			conditions = append(conditions, fmt.Sprintf(`{
          "if": {"required": ["name"], "properties": {"name": {"const": %q}}},
          "then": {"properties": {"args": %s}}
        }`, pluginName, g.formatType(argsTypes[pluginName])))
		}
		keywords = append(keywords, "\"allOf\": [\n        "+strings.Join(conditions, ",\n        ")+"\n      ]")
	}
	g.definitions[key] = fmt.Sprintf("    %q: {\n      %s\n    }", key, strings.Join(keywords, ",\n      "))
	return key
}

func (g schemaGenerator) formatFields(goType reflect.Type) (properties []string) {
	for field := range goType.Fields() {
		jsonName, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case !field.IsExported() || jsonName == "-":
		case field.Anonymous && jsonName == "":
			properties = append(properties, g.formatFields(field.Type)...)
		case jsonName == "":
			g.t.Fatalf("field %s of %s has no JSON name", field.Name, goType)
		default:
			fieldSchema, separator := g.formatType(field.Type), " "
			if len(jsonName)+len(fieldSchema) > maxPropertyLength {
				separator = "\n          "
			}
			properties = append(properties, strconv.Quote(jsonName)+":"+separator+fieldSchema)
		}
	}
	return properties
}

func TestValuesSchemaMatchesGoTypes(t *testing.T) {
	generator := schemaGenerator{t: t, definitions: map[string]string{"duration": durationDefinition}}
	generator.defineStruct(reflect.TypeFor[configv1.KubeSchedulerConfiguration]())
	actual, err := os.ReadFile(schemaPath)
	if err != nil {
		t.Fatal(err)
	}
	prefix, _, _ := strings.Cut(string(actual), definitionsStart)
	definitions := slices.Sorted(maps.Values(generator.definitions))
	expected := prefix + definitionsStart + strings.Join(definitions, ",\n") + "\n  }\n}\n"
	if *writeSchema {
		if err := os.WriteFile(schemaPath, []byte(expected), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(expected, string(actual)); diff != "" {
		t.Errorf("%s is stale: run make values-schema (-expected +actual):\n%s", schemaPath, diff)
	}
}
