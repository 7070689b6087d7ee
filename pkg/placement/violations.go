package placement

import policyv1 "k8s.io/api/policy/v1"

// listViolatedBudgets returns the budgets that allow fewer disruptions than the victims cause.
func listViolatedBudgets(victims []*unit) []*policyv1.PodDisruptionBudget {
	total := newBill()
	// One at a time, so that a whole gang is reduced by the members that were selected singly before it.
	for i := range victims {
		total.add(victims[i : i+1])
	}
	var violated []*policyv1.PodDisruptionBudget
	for b, disruptedCount := range total.disrupted {
		if disruptedCount > int64(b.api.Status.DisruptionsAllowed) {
			violated = append(violated, b.api)
		}
	}
	return violated
}
