package boundedcel

import (
	"fmt"
	"math"
	"math/bits"
	"regexp"
	"strconv"
	"strings"

	"github.com/google/cel-go/common/overloads"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"k8s.io/apimachinery/pkg/api/resource"
	apiservercel "k8s.io/apiserver/pkg/cel"
)

// Limits on the values of an evaluation.
const (
	maxStringBytes = 16 << 10
	// maxQuantityDigits limits a quantity's digit count and its exponent. Arithmetic expands the exponent to digits.
	maxQuantityDigits = 1000
)

// Step costs of an evaluation. A byte of a string costs one step. BenchmarkStepTime checks the calibration.
const (
	stepsPerEvaluation    = 200
	stepsPerField         = 30
	stepsPerIteration     = 20
	stepsPerNodeVisit     = 8
	stepsPerCall          = 20
	stepsPerElement       = 8
	stepsPerList          = 60
	stepsPerMapEntry      = 40
	stepsPerQuantity      = 50
	stepsPerLargeQuantity = 2000
	stepsPerTimeZone      = 5000
	stepsPerFormatClause  = 5000
)

var (
	errStringLength = fmt.Errorf("a string exceeds the limit of %d bytes", maxStringBytes)
	errQuantitySize = fmt.Errorf("a quantity's exponent or digit count exceeds the limit of %d", maxQuantityDigits)
)

func checkStringLength(value ref.Val) error {
	text, _ := value.(types.String)
	data, _ := value.(types.Bytes)
	if len(text)+len(data) > maxStringBytes {
		return errStringLength
	}
	return nil
}

// chargeCall charges a call, or aborts the evaluation.
func (c *Counter) chargeCall(function string, args []ref.Val) {
	c.abortOn(c.charge(stepsPerCall))
	if _, isString := args[0].(types.String); function == overloads.Size && !isString {
		return
	}
	// sizes holds the steps that one traversal of each of the first three arguments takes.
	var sizes [3]int
	for i, arg := range args {
		before := c.Used
		if c.chargeValue(arg); i < len(sizes) {
			sizes[i] = c.Used - before
		}
	}
	switch {
	case function == "quantity" || function == "isQuantity":
		c.abortOn(checkQuantityText(getString(args, 0)))
		c.abortOn(c.charge(estimateQuantitySteps(getString(args, 0))))
	case isRegexFunction(function):
		c.chargeRegex(function, getString(args, 0), getString(args, 1))
	default:
		c.abortOn(c.charge(estimateExtraSteps(function, args, sizes)))
	}
}

// estimateExtraSteps returns the cost of a call beyond one traversal of its arguments.
func estimateExtraSteps(function string, args []ref.Val, sizes [3]int) int {
	switch function {
	case "lists.range":
		count, _ := args[0].(types.Int)
		return stepsPerElement * int(min(max(count, 0), MaxSteps))
	case "replace":
		return (sizes[0] + 1) * sizes[2]
	case "indexOf", "lastIndexOf", overloads.Contains:
		return len(getString(args, 0)) * sizes[1] / 8
	case "join":
		return getLength(args[0]) * sizes[1]
	case "distinct":
		return getLength(args[0]) * sizes[0] / 2
	case "sets.contains", "sets.equivalent", "sets.intersects":
		return getLength(args[0])*sizes[1] + getLength(args[1])*sizes[0]
	case "sort", "@sortByAssociatedKeys":
		return (sizes[0] + sizes[1]) * bits.Len(uint(getLength(args[0])))
	case "split", "validate", "url", "isURL", "semver", "isSemver":
		return stepsPerElement * (sizes[0] + sizes[1])
	case "format":
		return estimateFormatSteps(getString(args, 0)) + stepsPerElement*sizes[1]
	case "getQuery", "getEscapedPath":
		return stepsPerElement * sizes[0]
	}
	if _, isTimestamp := args[0].(types.Timestamp); isTimestamp && sizes[1] > 0 {
		return stepsPerTimeZone
	}
	return 0
}

// chargeValue charges one traversal of a value. Lists can share elements, so a small expression can build a huge one.
func (c *Counter) chargeValue(value ref.Val) {
	switch value := value.(type) {
	case types.Bool, types.Int, traits.MutableLister, traits.MutableMapper:
	case types.String:
		c.abortOn(c.charge(len(value)))
	case types.Bytes:
		c.abortOn(c.charge(len(value)))
	case apiservercel.Quantity:
		c.chargeQuantity(*value.Quantity)
	case *apiservercel.Quantity:
		c.chargeQuantity(*value.Quantity)
	case apiservercel.URL:
		c.abortOn(c.charge(len(value.Host) + len(value.Path) + len(value.RawQuery) + len(value.Fragment)))
	case apiservercel.Semver:
		for _, identifier := range value.Pre {
			c.abortOn(c.charge(stepsPerElement + len(identifier.VersionStr)))
		}
	case *types.Optional:
		if value.HasValue() {
			c.abortOn(c.charge(stepsPerElement))
			c.chargeValue(value.GetValue())
		}
	case traits.Lister:
		length := getLength(value)
		c.abortOn(c.charge(stepsPerList + stepsPerElement*length))
		for i := range types.Int(length) {
			c.chargeValue(value.Get(i))
		}
	case traits.Mapper:
		c.abortOn(c.charge(stepsPerMapEntry * (1 + getLength(value))))
		for keys := value.Iterator(); keys.HasNext() == types.True; {
			key := keys.Next()
			c.chargeValue(key)
			c.chargeValue(value.Get(key))
		}
	}
}

// chargeQuantity takes a copy, because AsDec changes its receiver.
func (c *Counter) chargeQuantity(quantity resource.Quantity) {
	if math.Abs(quantity.AsApproximateFloat64()) < 1e30 && !quantity.IsZero() {
		c.abortOn(c.charge(stepsPerQuantity))
		return
	}
	// Parsing expands some exponents, so a valid quantity has up to twice the digit limit.
	const maxBits = 7 * maxQuantityDigits
	if decimal := quantity.AsDec(); -int(decimal.Scale()) > maxQuantityDigits || decimal.UnscaledBig().BitLen() > maxBits {
		c.abortOn(errQuantitySize)
	}
	c.abortOn(c.charge(stepsPerLargeQuantity))
}

// checkQuantityText rejects the strings that resource.ParseQuantity would expand to too many digits.
func checkQuantityText(text string) error {
	if text == "" || !strings.ContainsAny(text[:1], "+-.0123456789eE") {
		return nil
	}
	if exponent := parseExponent(text); len(text) > maxQuantityDigits || max(exponent, -exponent) > maxQuantityDigits {
		return errQuantitySize
	}
	return nil
}

// parseExponent returns zero if text does not end in a decimal exponent.
func parseExponent(text string) int64 {
	index := strings.LastIndexAny(text, "eE")
	if index < 0 {
		return 0
	}
	exponent, _ := strconv.ParseInt(text[index+1:], 10, 32) // The result is saturated if it is out of range.
	return exponent
}

func estimateQuantitySteps(text string) int {
	if len(text) > 18 || parseExponent(text) != 0 {
		return stepsPerLargeQuantity
	}
	return stepsPerQuantity
}

var formatClause = regexp.MustCompile(`%(?:\.(\d+))?`)

func estimateFormatSteps(format string) (steps int) {
	for _, clause := range formatClause.FindAllStringSubmatch(format, -1) {
		precision, _ := strconv.ParseInt(clause[1], 10, 32) // The result is zero if empty, and saturated if too large.
		steps += stepsPerFormatClause + stepsPerElement*int(precision)
	}
	return steps
}

// getString returns an argument if it is a string, and otherwise "".
func getString(args []ref.Val, index int) string {
	if index >= len(args) {
		return ""
	}
	text, _ := args[index].(types.String)
	return string(text)
}

// getLength returns the size of a string, list or map, and otherwise zero.
func getLength(value ref.Val) int {
	if sizer, hasSize := value.(traits.Sizer); hasSize {
		length, _ := sizer.Size().(types.Int)
		return int(length)
	}
	return 0
}
