package allocator

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
)

// Every field of the API's types is in one of two lists. A new field may change what an allocation means, so someone has to choose.
var (
	honoured = map[string]string{
		"ResourceSliceSpec":             "Driver Pool NodeName NodeSelector AllNodes Devices PerDeviceNodeSelection SharedCounters SkipNodeOperations",
		"ResourcePool":                  "Name Generation ResourceSliceCount",
		"CounterSet":                    "Name Counters",
		"Counter":                       "Value",
		"DeviceCounterConsumption":      "CounterSet Counters CompatibilityGroups",
		"DeviceAttribute":               "IntValue BoolValue StringValue VersionValue IntValues BoolValues StringValues VersionValues",
		"DeviceCapacity":                "Value RequestPolicy",
		"CapacityRequestPolicy":         "Default ValidValues ValidRange",
		"CapacityRequestPolicyRange":    "Min Max Step",
		"DeviceTaint":                   "Key Value Effect",
		"DeviceTaintRuleSpec":           "DeviceSelector Taint",
		"DeviceTaintSelector":           "Driver Pool Device",
		"DeviceClassSpec":               "Selectors Config ExtendedResourceName",
		"DeviceClassConfiguration":      "DeviceConfiguration",
		"DeviceConfiguration":           "Opaque",
		"OpaqueDeviceConfiguration":     "Driver Parameters",
		"DeviceSelector":                "CEL",
		"CELDeviceSelector":             "Expression",
		"ResourceClaimSpec":             "Devices",
		"DeviceClaim":                   "Requests Constraints Config",
		"DeviceRequest":                 "Name Exactly FirstAvailable",
		"ExactDeviceRequest":            "DeviceClassName Selectors AllocationMode Count AdminAccess Tolerations Capacity DerivedAttributes",
		"DeviceSubRequest":              "Name DeviceClassName Selectors AllocationMode Count Tolerations Capacity DerivedAttributes",
		"DeviceDerivedAttribute":        "Name Expression",
		"NodeAllocatableResource":       "Mapping Overhead",
		"NodeAllocatableMapping":        "CapacityKey CapacityMultiplier DeviceMultiplier",
		"NodeAllocatableOverhead":       "PerPod PerContainer",
		"CapacityRequirements":          "Requests",
		"DeviceToleration":              "Key Operator Value Effect TolerationSeconds",
		"DeviceConstraint":              "Requests MatchAttribute DistinctAttribute",
		"DeviceClaimConfiguration":      "Requests DeviceConfiguration",
		"ResourceClaimStatus":           "Allocation ReservedFor Devices",
		"AllocationResult":              "Devices NodeSelector AllocationTimestamp",
		"DeviceAllocationResult":        "Results Config",
		"DeviceAllocationConfiguration": "Source Requests DeviceConfiguration",
		"AllocatedDeviceStatus":         "Driver Pool Device ShareID Conditions",
		"PodResourceClaim":              "Name ResourceClaimName ResourceClaimTemplateName",
		"PodResourceClaimStatus":        "Name ResourceClaimName",

		"ResourceClaimConsumerReference":   "APIGroup Resource Name UID",
		"PodExtendedResourceClaimStatus":   "RequestMappings ResourceClaimName",
		"ContainerExtendedResourceRequest": "ContainerName ResourceName RequestName",

		"Device": "Name Attributes Capacity ConsumesCounters NodeName NodeSelector AllNodes Taints " +
			"BindsToNode BindingConditions BindingFailureConditions AllowMultipleAllocations NodeAllocatableResources",
		"DeviceRequestAllocationResult": "Request Driver Pool Device AdminAccess Tolerations " +
			"BindingConditions BindingFailureConditions ShareID ConsumedCapacity SkipNodeOperations",
	}
	// immaterial fields have no bearing on scheduling.
	immaterial = map[string]string{
		"ResourceSliceSpec":     "PartitionTypeAttribute",
		"DeviceTaint":           "TimeAdded",
		"AllocatedDeviceStatus": "Data NetworkData",
	}
)

func TestEveryAPIFieldIsClassified(t *testing.T) {
	for _, root := range []any{
		resourceapi.ResourceSliceSpec{}, resourceapi.DeviceTaintRuleSpec{}, resourceapi.DeviceClassSpec{},
		resourceapi.ResourceClaimSpec{}, resourceapi.ResourceClaimStatus{},
		v1.PodResourceClaim{}, v1.PodResourceClaimStatus{}, v1.PodExtendedResourceClaimStatus{},
	} {
		checkFields(t, reflect.TypeOf(root), reflect.TypeOf(root).PkgPath())
	}
}

// checkFields descends through the honoured fields, as far as their types are from one package.
func checkFields(t *testing.T, apiType reflect.Type, pkg string) {
	for slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Map}, apiType.Kind()) {
		apiType = apiType.Elem()
	}
	if apiType.Kind() != reflect.Struct || apiType.PkgPath() != pkg {
		return
	}
	for field := range apiType.Fields() {
		in := func(list map[string]string) bool {
			return slices.Contains(strings.Fields(list[apiType.Name()]), field.Name)
		}
		if in(honoured) {
			checkFields(t, field.Type, pkg)
		} else if !in(immaterial) {
			t.Errorf("%s.%s is neither honoured nor immaterial", apiType.Name(), field.Name)
		}
	}
}
