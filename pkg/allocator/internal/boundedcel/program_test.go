package boundedcel

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/dynamic-resource-allocation/cel"
)

var testDevice = cel.Device{
	Driver: "gpu",
	Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{
		"model": {StringValue: new("NVIDIA H100")}, "index": {IntValue: new(int64(3))}, "isFast": {BoolValue: new(true)},
		"version": {VersionValue: new("1.2.3-rc.1")}, "links": {IntValues: []int64{1, 2}},
	},
	Capacity: map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{
		"memory": {Value: resource.MustParse("80Gi")}, "huge": {Value: resource.MustParse("1e999999999")},
	},
}

const (
	model  = "device.attributes.gpu.model"
	memory = "device.capacity.gpu.memory"
)

func runExpression(expression string, counter *Counter) (bool, error) {
	compileCounter := Counter{Limit: MaxSteps}
	program, _, err := Compile(expression, Selector, &compileCounter)
	if err != nil {
		return false, err
	}
	return program.Evaluate(testDevice, counter)
}

// ordinaryExpressions use every library of the environment, with valid and with invalid arguments.
var ordinaryExpressions = []string{
	model + ` == "NVIDIA H100"`, model + ` != 1`, model + ` in ["a", "NVIDIA H100"]`, model + ` in [` + model + `]`,
	model + ` in []`, `"model" in device.attributes.gpu`, `has(device.attributes.gpu.absent)`, model + ` + 1 == 2`,
	model + ` < 3`, `-` + model + ` == 1`, `!` + model, `size(device.attributes.gpu.isFast) == 1`, model,
	`device.attributes.gpu.absent == 1`, `device.attributes.gpu.absent == 1 || true`, `1 / 0 == 1`, `5 % 3 * 2 - 1 == 3`,
	`device.attributes.gpu.?absent.orValue(1) == 1`, `optional.none().or(optional.of(1)).value() == 1`,
	`device.attributes.gpu.?index.optMap(i, i + 1).hasValue()`, `device.attributes.gpu.links.includes(2)`,
	`device.attributes.gpu.links + [3] == [1, 2, 3]`, `device.attributes.gpu.index >= 2.5`, `int("x") == 1`,
	`string(device.attributes.gpu.index) == "3" && int("3") == 3 && type(1) == int && dyn(1) == 1u`,
	`b"a" + b"b" == b"ab"`,
	model + `.matches("(?i)^nvidia [ah]\\d{3}$")`, `matches(` + model + `, "H1")`, `"a".matches(` + model + ` + "(")`,
	model + `.find("\\d+") == "100"`, model + `.findAll("\\d", 2) == ["1", "0"]`, model + `.findAll("\\pL").size() == 7`,
	model + `.lowerAscii().replace("h", "a").split(" ").join("-").startsWith("nvidia-a")`, model + `.substring(99) == ""`,
	model + `.indexOf("H") == 7 && ` + model + `.contains("100") && ` + model + `.charAt(0) == "N"`,
	`"%s %.2f".format([` + model + `, 1.5]).endsWith("1.50")`, `strings.quote("a").trim().size() == 3`,
	memory + `.compareTo(quantity("40Gi")) >= 0`, memory + `.add(1).sub(quantity("1")) == quantity("80Gi")`,
	memory + `.isLessThan(quantity("1e1000"))`, memory + `.asInteger() > 0 && sign(` + memory + `) == 1`,
	`quantity("1e30").asInteger() == 1`, `quantity("1e-1000") == quantity("1n")`, `isQuantity("node9999")`,
	`quantity("x") == quantity("0")`, `device.attributes.gpu.version.isLessThan(semver("1.2.3"))`,
	`[3, 1, 2, 1].distinct().sort().reverse().slice(0, 2) == [3, 2]`, `[[1], [2]].flatten().sum() == 3`,
	`["bb", "a"].sortBy(s, s.size())[0] == "a"`, `lists.range(5).filter(i, i > 2).map(i, i * 2).max() == 8`,
	`[1, 0].all(i, 1 / i == 1)`, `[0, 1].exists(i, 1 / i == 1)`, `[1, 2].exists_one(i, i == 2)`, `[].all(i, false)`,
	`[1, 2].all(i, v, i < v)`, `{"a": 1}.transformMap(k, v, v + 1) == {"a": 2}`, `[1].transformList(i, v, [v]) == [[1]]`,
	`{"a": 1}.transformMapEntry(k, v, {v: k})[1] == "a"`, `cel.bind(l, [], l + [1] == [1])`,
	`cel.bind(g, device.attributes.gpu, g.exists(name, g[name] == 3))`, `sets.contains([1, 2], [1])`,
	`url("https://a.example/b?c=d").getQuery()["c"] == ["d"]`, `cidr("10.0.0.0/8").containsIP(ip("10.1.1.1"))`,
	`!format.dns1123Label().validate("a").hasValue()`, `duration("1h").getMinutes() == 60`,
	`timestamp("2020-01-01T00:00:00Z").getHours("+01:00") == 1`, `timestamp(0) + duration("1s") > timestamp(0)`,
}

func TestResultsEqualUpstreams(t *testing.T) {
	upstream := cel.GetCompiler(cel.Features{EnableConsumableCapacity: true, EnableListTypeAttributes: true})
	for _, expression := range ordinaryExpressions {
		got, err := runExpression(expression, &Counter{Limit: MaxSteps})
		compiled := upstream.CompileCELExpression(expression, cel.Options{DisableCostEstimation: true})
		if compiled.Error != nil {
			if err == nil {
				t.Errorf("%s: got no error, want %v", expression, compiled.Error)
			}
			continue
		}
		want, _, wantErr := compiled.DeviceMatches(t.Context(), testDevice)
		if got != want || (err == nil) != (wantErr == nil) {
			t.Errorf("%s: got %t, %v, want %t, %v", expression, got, err, want, wantErr)
		}
	}
}

// bindRepeatedly applies step, an expression of v, to a start value count times.
func bindRepeatedly(start, step string, count int, result string) string {
	return "cel.bind(v, " + start + ", " + strings.Repeat("cel.bind(v, "+step+", ", count) + result +
		strings.Repeat(")", count+1)
}

func nestLoops(depth int, body string) string {
	return strings.Repeat("[0,1,2,3,4,5,6,7,8,9].all(x, ", depth) + body + strings.Repeat(")", depth)
}

func quoteRepeated(text string, count int) string { return `"` + strings.Repeat(text, count) + `"` }

func TestLimitsStopAnExpressionBeforeItAllocates(t *testing.T) {
	const (
		stepLimit     = "exceeds the limit of 33554432 steps"
		compileLimit  = "compilation " + stepLimit
		quantityLimit = "exponent or digit count exceeds the limit of 1000"
	)
	kilobytes := quoteRepeated("a", 9000)
	for name, tc := range map[string]struct{ expression, want string }{
		"exponent":                {memory + `.compareTo(quantity("1e999999999")) >= 0`, quantityLimit},
		"concatenated exponent":   {`quantity("1e" + "99999" + "9999").add(1).isInteger()`, quantityLimit},
		"negative exponent":       {`isQuantity("1e-999999999")`, quantityLimit},
		"exponent of zero":        {`quantity("0e999999999").sub(` + memory + `).asInteger() == 0`, quantityLimit},
		"exponent without digits": {`quantity("e999999999") == ` + memory, quantityLimit},
		"exponent beyond int32":   {`quantity("1e5294967295") == ` + memory, quantityLimit},
		"discarded error":         {`quantity("1e999999999") == ` + memory + ` || true`, quantityLimit},
		"digits":                  {`isQuantity(` + quoteRepeated("9", 9000) + `)`, quantityLimit},
		"device's exponent":       {`device.capacity.gpu.huge.isGreaterThan(` + memory + `)`, quantityLimit},
		"exponent in a list":      {`[device.capacity.gpu.huge] == [` + memory + `]`, quantityLimit},
		"doubled string":          {bindRepeatedly(`"a"`, "v + v", 40, `v == ""`), "exceeds the limit of 16384 bytes"},
		"replace":                 {bindRepeatedly(kilobytes, `v.replace("a", v)`, 1, `v == ""`), stepLimit},
		"join":                    {bindRepeatedly(kilobytes, `v.split("").join(v)`, 1, `v == ""`), stepLimit},
		"format precision":        {`"%.999999999f".format([1.0]) == ""`, stepLimit},
		"range":                   {`lists.range(999999999).size() > 0`, stepLimit},
		"distinct":                {`lists.range(50000).distinct().size() > 0`, stepLimit},
		"sets":                    {bindRepeatedly("lists.range(50000)", "v", 0, "sets.equivalent(v, v)"), stepLimit},
		"shared list elements":    {bindRepeatedly("[1]", "[v,v,v,v,v,v,v,v,v,v]", 15, "v == v"), stepLimit},
		"findAll":                 {kilobytes + `.findAll("a*b|a").size() > 0`, stepLimit},
		"computed pattern":        {`"a".matches("" + ` + quoteRepeated("a{1000}", 1000) + `)`, stepLimit},
		"literal pattern":         {`"a".matches(` + quoteRepeated("a{1000}", 1000) + `)`, compileLimit},
		"case folding":            {`"a".matches(r"(?i)` + strings.Repeat(`[B-\x{1E900}]`, 500) + `")`, compileLimit},
		"doubled type":            {"[1]" + strings.Repeat(".map(x, {x: x})", 40) + ".size() > 0", compileLimit},
		"nested type":             {"[1]" + strings.Repeat(".map(x, [[[[[[[x]]]]]]])", 100) + " == []", compileLimit},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := runExpression(tc.expression, &Counter{Limit: MaxSteps})
		runtime.ReadMemStats(&after)
		if !strings.Contains(fmt.Sprint(err), tc.want) {
			t.Errorf("%s: got error %.200v, want %q", name, err, tc.want)
		}
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 64<<20 {
			t.Errorf("%s: allocated %d bytes", name, allocated)
		}
	}
}

func TestCallersLimitInterruptsEveryKindOfLoop(t *testing.T) {
	for _, expression := range []string{
		nestLoops(4, "true"), nestLoops(4, "true") + " || true", "lists.range(5000).filter(x, false) == []",
		"lists.range(5000).all(i, x, true)", "lists.range(5000).exists_one(x, x == 1)",
	} {
		counter := Counter{Limit: 100_000}
		if _, err := runExpression(expression, &counter); !errors.Is(err, ErrInterrupted) || counter.Used > counter.Limit {
			t.Errorf("%s: got %v after %d steps, want an interruption within %d", expression, err, counter.Used, counter.Limit)
		}
		if matches, err := runExpression(expression, &Counter{Limit: MaxSteps}); !matches || err != nil {
			t.Errorf("%s: got %t, %v with the full limit, want true", expression, matches, err)
		}
	}
}

// BenchmarkStepTime checks that a step takes some ten nanoseconds, or less, for every kind of costly expression.
func BenchmarkStepTime(b *testing.B) {
	text := quoteRepeated("a", 2000)
	chain := func(term string, count int) string { return strings.Repeat(term+" && ", count) + "true" }
	for _, tc := range []struct{ name, expression string }{
		{"ordinary", model + ` == "NVIDIA H100"`},
		{"typical", model + `.matches("^NVIDIA [AH]100") && ` + memory + `.compareTo(quantity("40Gi")) >= 0`},
		{"nested loops", nestLoops(5, "x >= 0")},
		{"long loop", "lists.range(100000).all(x, x >= 0)"},
		{"map", "lists.range(50000).map(x, [x, x]).size() > 0"},
		{"attributes", nestLoops(3, model+` != ""`)},
		{"deep scope", bindRepeatedly("1", "v", 60, nestLoops(3, model+` != ""`))},
		{"device", nestLoops(3, `dyn(device).attributes == dyn(device).attributes`)},
		{"regex", nestLoops(2, "!"+text+`.matches("(a|aa){20}b")`)},
		{"unicode", nestLoops(1, `"a".matches(r"(?i)[\pL\pN]{1,100}")`)},
		{"quantity", nestLoops(3, `quantity("1e1000").add(quantity("1e-1000")).isGreaterThan(`+memory+`)`)},
		{"format", nestLoops(2, `"%.300f%e".format([1.0, 2.0]) != ""`)},
		{"time zone", nestLoops(2, `timestamp(0).getHours("America/New_York") >= 0`)},
		{"distinct", "lists.range(2000).distinct().size() > 0"},
		{"sort", "lists.range(100000).reverse().sort().size() > 0"},
		{"shared elements", bindRepeatedly("[1]", "[v,v,v,v,v,v,v,v,v,v]", 5, "v == v && v.flatten(9).size() > 0")},
		{"indexOf", nestLoops(1, text+".indexOf("+quoteRepeated("a", 1000)+` + "b") < 0`)},
		{"many comparisons", chain("1==1", 500)},
		{"many attributes", chain(model+` != "a"`, 200)},
		{"many literals", model + " in [" + strings.Repeat(`"GPU-00000000-0000-0000-0000-000000000000", `, 200) + `""]`},
		{"many identifiers", bindRepeatedly("true", "v", 0, chain("v", 1500))},
		{"parentheses", chain(strings.Repeat("(", 100)+"true"+strings.Repeat(")", 100), 10)},
		{"selections", chain("dyn(1)"+strings.Repeat(".a", 100), 20)},
		{"doubled type", "[1]" + strings.Repeat(".map(x, {x: x})", 6) + ".size() > 0"},
		{"nested type", "[1]" + strings.Repeat(".map(x, [[[[[[[[[[x]]]]]]]]]])", 8) + ".size() > 0"},
	} {
		var program *Program
		b.Run(tc.name+"/compile", func(b *testing.B) {
			reportStepTime(b, func(counter *Counter) {
				var err error
				if program, _, err = Compile(tc.expression, Selector, counter); err != nil {
					b.Fatal(err)
				}
			})
		})
		if program != nil {
			b.Run(tc.name+"/evaluate", func(b *testing.B) {
				// An evaluation that fails has taken its time too.
				reportStepTime(b, func(counter *Counter) { _, _ = program.Evaluate(testDevice, counter) })
			})
		}
	}
}

func reportStepTime(b *testing.B, run func(*Counter)) {
	steps := 0
	for b.Loop() {
		counter := Counter{Limit: MaxSteps}
		run(&counter)
		steps += counter.Used
	}
	b.ReportMetric(float64(steps)/float64(b.N), "steps/op")
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(steps), "ns/step")
}
