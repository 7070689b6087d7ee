package allocator

import (
	"slices"
	"strings"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	resourceapi "k8s.io/api/resource/v1"
)

// fieldsRead lists the attributes and capacities that an expression can observe.
// Any use of the device other than a lookup by constant names gives everyField.
func fieldsRead(tree *ast.AST) []reading {
	r := reader{identifiers: ast.MatchDescendants(ast.NavigateAST(tree), ast.KindMatcher(ast.IdentKind))}
	if !r.followVariable("device", nil, 0) {
		return []reading{{field: everyField}}
	}
	return limitReadings(r.fields)
}

// maxReadings bounds the cost of a cache key, which is computed for every pool and is not charged to a budget.
const maxReadings = 8

// limitReadings removes duplicates. If more than maxReadings remain, it returns fewer that observe at least as much.
func limitReadings(readings []reading) []reading {
	var exact, merged []reading
	for _, r := range readings {
		if len(exact) <= maxReadings && !slices.Contains(exact, r) {
			exact = append(exact, r)
		}
		if whole := (reading{field: r.field}); !slices.Contains(merged, whole) {
			if merged = append(merged, whole); len(merged) > maxReadings {
				return []reading{{field: everyField}}
			}
		}
	}
	if len(exact) > maxReadings {
		return merged
	}
	return exact
}

type reader struct {
	identifiers []ast.NavigableExpr
	fields      []reading
	aliases     int
}

// maxAliases ends the walk over cel.bind calls that rebind one name again and again.
const maxAliases = 32

// followVariable ignores scopes. A shadowed name can only add fields, which is safe.
func (r *reader) followVariable(name string, path []string, declaration int64) bool {
	for _, identifier := range r.identifiers {
		// A leading dot names the same variable from the root scope.
		if strings.TrimPrefix(identifier.AsIdent(), ".") == name && identifier.ID() != declaration && !r.follow(identifier, path) {
			return false
		}
	}
	return true
}

// follow walks outwards from an expression whose value is device.path.
func (r *reader) follow(expr ast.NavigableExpr, path []string) bool {
	if len(path) == 1 && path[0] != "attributes" && path[0] != "capacity" {
		return true
	}
	if len(path) == 3 {
		read := reading{field{name: resourceapi.QualifiedName(path[1] + "/" + path[2]), capacity: path[0] == "capacity"}, comparedTexts(expr)}
		r.fields = append(r.fields, read)
		return true
	}
	parent, found := expr.Parent()
	if !found {
		return false
	}
	if parent.Kind() == ast.ComprehensionKind {
		// cel.bind expands to a loop that never runs.
		loop := parent.AsComprehension()
		isBind := loop.AccuInit().ID() == expr.ID() && loop.LoopCondition().Kind() == ast.LiteralKind &&
			loop.LoopCondition().AsLiteral() == types.False && loop.LoopStep().Kind() == ast.IdentKind
		r.aliases++
		return isBind && r.aliases <= maxAliases && r.followVariable(loop.AccuVar(), path, loop.LoopStep().ID())
	}
	key, onlyTests, isLookup := lookupKey(parent, expr.ID())
	// Whether a domain is present depends on every field in it.
	if !isLookup || onlyTests && len(path) == 1 {
		return false
	}
	return r.follow(parent, append(slices.Clone(path), key))
}

// lookupKey returns the constant key that expr looks up in its operand.
func lookupKey(expr ast.Expr, operand int64) (key string, onlyTests, isLookup bool) {
	if expr.Kind() == ast.SelectKind {
		return expr.AsSelect().FieldName(), expr.AsSelect().IsTestOnly(), true
	}
	if expr.Kind() != ast.CallKind || len(expr.AsCall().Args()) != 2 {
		return "", false, false
	}
	container, name := expr.AsCall().Args()[0], expr.AsCall().Args()[1]
	switch expr.AsCall().FunctionName() {
	case operators.In:
		container, name, onlyTests = name, container, true
	case operators.Index, operators.OptIndex, operators.OptSelect:
	default:
		return "", false, false
	}
	text, isText := literalText(name)
	return text, onlyTests, isText && container.ID() == operand
}

func literalText(expr ast.Expr) (string, bool) {
	if expr.Kind() != ast.LiteralKind {
		return "", false
	}
	text, isText := expr.AsLiteral().(types.String)
	return string(text), isText
}

// comparedTexts returns the constant strings that a value is compared with, or nil if it is used in any other way.
func comparedTexts(value ast.NavigableExpr) *[]digest {
	parent, found := value.Parent()
	if !found || parent.Kind() != ast.CallKind {
		return nil
	}
	var others []ast.Expr
	switch call := parent.AsCall(); call.FunctionName() {
	case operators.Equals, operators.NotEquals:
		others = slices.DeleteFunc(slices.Clone(call.Args()), func(arg ast.Expr) bool { return arg.ID() == value.ID() })
	case operators.In:
		if call.Args()[1].Kind() != ast.ListKind {
			return nil
		}
		others = call.Args()[1].AsList().Elements()
	default:
		return nil
	}
	texts := make([]digest, len(others))
	for i, other := range others {
		text, isText := literalText(other)
		if !isText {
			return nil
		}
		texts[i] = digestOf(text)
	}
	slices.SortFunc(texts, compareDigests)
	return &texts
}
