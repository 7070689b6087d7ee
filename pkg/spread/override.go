package spread

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	v1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
	strictjson "sigs.k8s.io/json"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
	"gpusched.io/gpusched/pkg/podcreation"
)

// Override returns a changed copy of a pod, and warnings about what the change gave up.
// It fails rather than make a change that would go wrong unnoticed.
//
// template is the spec from which the pod's controller made it, or nil. Overriders that name no container apply
// only to the containers of template, and an index in a path refers to template. Injected sidecars change neither.
func Override(pod *v1.Pod, o *v1alpha1.Overriders, template *v1.PodSpec) (*v1.Pod, []string, error) {
	if pod = pod.DeepCopy(); o == nil {
		return pod, nil, nil
	}
	template = cmp.Or(template, &pod.Spec)
	warnings, err := overrideImages(&pod.Spec, o.Image, template)
	if err != nil {
		return nil, nil, fmt.Errorf("imageOverrider: %w", err)
	}
	for _, containers := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			if err := overrideContainer(&containers[i], o); err != nil {
				return nil, nil, err
			}
		}
	}
	pod.Labels, pod.Annotations = overrideMap(pod.Labels, o.Labels), overrideMap(pod.Annotations, o.Annotations)
	pod, err = applyPlaintext(pod, o.Plaintext, template)
	return pod, warnings, err
}

// OverrideNewContainers returns a copy of pod in which the overriders that name a container are applied to
// those containers that known lacks.
func OverrideNewContainers(pod *v1.Pod, o *v1alpha1.Overriders, known *v1.PodSpec) (*v1.Pod, error) {
	if o == nil {
		return pod.DeepCopy(), nil
	}
	isKnown := func(name string) bool { return name == "" || podcreation.FindContainer(known, name) != nil }
	namesKnown := func(l v1alpha1.ListOverrider) bool { return isKnown(l.ContainerName) }
	pod, _, err := Override(pod, &v1alpha1.Overriders{
		Image: slices.DeleteFunc(slices.Clone(o.Image), func(i v1alpha1.ImageOverrider) bool {
			return i.Predicate == nil || isKnown(i.Predicate.ContainerName)
		}),
		Command: slices.DeleteFunc(slices.Clone(o.Command), namesKnown),
		Args:    slices.DeleteFunc(slices.Clone(o.Args), namesKnown),
	}, nil)
	return pod, err
}

var containerPath = regexp.MustCompile(`^/spec/(containers|initContainers)/([0-9]+)(/.*)?$`)

// translatePath replaces the index of a container in template with that of the same container in spec.
func translatePath(path string, spec, template *v1.PodSpec) string {
	parts := containerPath.FindStringSubmatch(path)
	if parts == nil {
		return path
	}
	declared, present := template.Containers, spec.Containers
	if parts[1] == "initContainers" {
		declared, present = template.InitContainers, spec.InitContainers
	}
	if index, err := strconv.Atoi(parts[2]); err == nil && index < len(declared) {
		if index = slices.IndexFunc(present, func(c v1.Container) bool { return c.Name == declared[index].Name }); index >= 0 {
			return fmt.Sprintf("/spec/%s/%d%s", parts[1], index, parts[3])
		}
	}
	return path
}

// imageField is an image reference in a pod. containerName is empty for that of a volume.
type imageField struct {
	path, containerName string
	value               *string
	// isDeclared is true for a container of the template, and false for any init container.
	isDeclared bool
}

func listImageFields(spec, template *v1.PodSpec) (fields []imageField) {
	for i := range spec.Containers {
		c := &spec.Containers[i]
		isDeclared := podcreation.FindContainer(template, c.Name) != nil
		fields = append(fields, imageField{fmt.Sprintf("/spec/containers/%d/image", i), c.Name, &c.Image, isDeclared})
	}
	for i := range spec.InitContainers {
		c := &spec.InitContainers[i]
		fields = append(fields, imageField{fmt.Sprintf("/spec/initContainers/%d/image", i), c.Name, &c.Image, false})
	}
	for i, volume := range spec.Volumes {
		if volume.Image != nil {
			path := fmt.Sprintf("/spec/volumes/%d/image/reference", i)
			fields = append(fields, imageField{path: path, value: &volume.Image.Reference})
		}
	}
	return fields
}

func overrideImages(spec *v1.PodSpec, overriders []v1alpha1.ImageOverrider, template *v1.PodSpec) ([]string, error) {
	fields := listImageFields(spec, template)
	byField := make([][]v1alpha1.ImageOverrider, len(fields))
	for _, o := range overriders {
		predicate := ptr.Deref(o.Predicate, v1alpha1.ImagePredicate{})
		path := translatePath(predicate.Path, spec, template)
		if path != "" && !slices.ContainsFunc(fields, func(f imageField) bool { return f.path == path }) {
			return nil, fmt.Errorf("%s: the pod has no image at this path", predicate.Path)
		}
		for i, f := range fields {
			if o.Predicate == nil && f.isDeclared || f.path == path ||
				f.containerName != "" && f.containerName == predicate.ContainerName {
				byField[i] = append(byField[i], o)
			}
		}
	}
	var warnings []string
	for i, f := range fields {
		if len(byField[i]) == 0 {
			continue
		}
		warning, err := overrideImage(f.value, byField[i])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.path, err)
		}
		if warning != "" {
			warnings = append(warnings, warning)
		}
	}
	return warnings, nil
}

func overrideImage(reference *string, overriders []v1alpha1.ImageOverrider) (warning string, err error) {
	before, err := parseImage(*reference)
	if err != nil {
		return "", err
	}
	after := before
	for _, o := range overriders {
		if after, err = after.overridden(o); err != nil {
			return "", fmt.Errorf("%s %s: %w", o.Operator, o.Component, err)
		}
	}
	*reference = after.String()
	return checkDigest(before, after)
}

func overrideContainer(c *v1.Container, o *v1alpha1.Overriders) (err error) {
	hadCommand := len(c.Command) > 0
	if c.Command, err = overrideList(c.Name, c.Command, o.Command); err != nil {
		return fmt.Errorf("commandOverrider: %w", err)
	}
	if !hadCommand && len(c.Command) > 0 {
		return fmt.Errorf("commandOverrider: container %s has no command, so adding one would displace the image's entrypoint; use argsOverrider or plaintext", c.Name)
	}
	if c.Args, err = overrideList(c.Name, c.Args, o.Args); err != nil {
		return fmt.Errorf("argsOverrider: %w", err)
	}
	return nil
}

func overrideList(container string, list []string, overriders []v1alpha1.ListOverrider) ([]string, error) {
	for _, o := range overriders {
		if o.ContainerName != container {
			continue
		}
		if o.Operator == v1alpha1.Add {
			list = append(list, o.Value...)
			continue
		}
		for _, value := range o.Value {
			before := len(list)
			if list = slices.DeleteFunc(list, func(element string) bool { return element == value }); before-len(list) > 1 {
				return nil, fmt.Errorf("container %s has %q more than once, so it is unclear which to remove; use plaintext", container, value)
			}
		}
	}
	return list, nil
}

func overrideMap(entries map[string]string, overriders []v1alpha1.MapOverrider) map[string]string {
	for _, o := range overriders {
		for key, value := range o.Value {
			switch _, exists := entries[key]; {
			case o.Operator == v1alpha1.Remove:
				delete(entries, key)
			case o.Operator == v1alpha1.Add && entries == nil:
				entries = map[string]string{key: value}
			case o.Operator == v1alpha1.Add || exists:
				entries[key] = value
			}
		}
	}
	return entries
}

// applyPlaintext keeps one JSON document throughout, since encoding the pod again would drop a map that an
// operation has emptied and the next one fills.
func applyPlaintext(pod *v1.Pod, overriders []v1alpha1.PlaintextOverrider, template *v1.PodSpec) (*v1.Pod, error) {
	if len(overriders) == 0 {
		return pod, nil
	}
	document, err := json.Marshal(pod)
	if err != nil {
		return nil, err
	}
	patched := pod
	for i, o := range overriders {
		if document, patched, err = applyOperation(document, o, translatePath(string(o.Path), &pod.Spec, template)); err != nil {
			return nil, fmt.Errorf("plaintext[%d] (%s %s): %w", i, o.Operator, o.Path, err)
		}
	}
	return patched, nil
}

func applyOperation(document []byte, o v1alpha1.PlaintextOverrider, path string) ([]byte, *v1.Pod, error) {
	encoded, encodeErr := json.Marshal([]map[string]any{{"op": o.Operator, "path": path, "value": o.Value}})
	operations, decodeErr := jsonpatch.DecodePatch(encoded)
	if err := errors.Join(encodeErr, decodeErr); err != nil {
		return nil, nil, err
	}
	document, err := operations.Apply(document)
	if err != nil {
		return nil, nil, err
	}
	// Strictly, or a misspelt field would be dropped without a word.
	patched := &v1.Pod{}
	unknown, err := strictjson.UnmarshalStrict(document, patched)
	return document, patched, errors.Join(append(unknown, err)...)
}

// checkOverriders finds the mistakes that show without a pod.
func (p *Policy) checkOverriders(name string, o *v1alpha1.Overriders) error {
	path := field.NewPath(name)
	var errs field.ErrorList
	for i, overrider := range o.Labels {
		at := path.Child("labelsOverrider").Index(i).Child("value")
		errs = append(errs, metavalidation.ValidateLabels(overrider.Value, at)...)
		for key := range overrider.Value {
			if p.selectsBy(key) {
				errs = append(errs, field.Forbidden(at.Key(key), "the selector uses this label"))
			}
		}
	}
	for i, overrider := range o.Annotations {
		errs = append(errs, apivalidation.ValidateAnnotations(overrider.Value, path.Child("annotationsOverrider").Index(i).Child("value"))...)
	}
	for i, overrider := range o.Plaintext {
		if overrider.Operator != v1alpha1.Remove && overrider.Value == nil {
			errs = append(errs, field.Required(path.Child("plaintext").Index(i).Child("value"), "add and replace need one"))
		}
	}
	return errs.ToAggregate()
}
