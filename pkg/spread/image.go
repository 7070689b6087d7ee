package spread

import (
	// A digest parses only if its algorithm is linked in.
	_ "crypto/sha256"
	_ "crypto/sha512"
	"errors"
	"fmt"
	"strings"

	"github.com/distribution/reference"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
)

// image is a reference as written: no default registry, library/ or latest is filled in.
type image struct{ registry, repository, tag, digest string }

func parseImage(text string) (image, error) {
	if _, err := reference.Parse(text); err != nil {
		return image{}, fmt.Errorf("image %q: %w", text, err)
	}
	parts := reference.ReferenceRegexp.FindStringSubmatch(text)
	i := image{repository: parts[1], tag: parts[2], digest: parts[3]}
	// The grammar lets any first segment be a host, but container runtimes do not.
	if host, rest, found := strings.Cut(i.repository, "/"); found && (strings.ContainsAny(host, ".:") || host == "localhost") {
		i.registry, i.repository = host, rest
	}
	return i, nil
}

func (i image) String() string {
	text := i.repository
	if i.registry != "" {
		text = i.registry + "/" + text
	}
	if i.tag != "" {
		text += ":" + i.tag
	}
	if i.digest != "" {
		text += "@" + i.digest
	}
	return text
}

func (i image) overridden(o v1alpha1.ImageOverrider) (image, error) {
	part := &i.tag
	switch {
	case o.Component == v1alpha1.Registry:
		part = &i.registry
	case o.Component == v1alpha1.Repository:
		part = &i.repository
	case o.Operator == v1alpha1.Add && (i.digest != "" || strings.Contains(o.Value, ":")):
		return i, errors.New("a digest cannot be added, or added to; use replace")
	case strings.Contains(o.Value, ":"):
		i.tag, part = "", &i.digest
	default:
		i.digest = ""
	}
	switch o.Operator {
	case v1alpha1.Add:
		*part += o.Value
	case v1alpha1.Replace:
		*part = o.Value
	case v1alpha1.Remove:
		*part = ""
	}
	parsed, err := parseImage(i.String())
	if err == nil && i.registry != "" && parsed.registry == "" {
		err = fmt.Errorf("%q is not a registry: it needs a dot or a port", i.registry)
	}
	return parsed, err
}

// checkDigest judges all changes to an image together, since a later one may supply the digest that an earlier one needs.
func checkDigest(before, after image) (warning string, err error) {
	switch {
	case before.digest == "" || after.digest != "" && after.digest != before.digest || before == after:
		return "", nil
	case before.tag != "":
		return "", fmt.Errorf("image %s has both a tag and a digest; give it one of them, or replace its Tag with a digest", before)
	case after.digest == "":
		return fmt.Sprintf("image %s lost its digest and became %s", before, after), nil
	case after.repository != before.repository:
		return "", fmt.Errorf("image %s would keep the digest of repository %s; replace its Tag too", after, before.repository)
	}
	return "", nil
}
