package guard

import "errors"

// Mode says whether other schedulers are checked, and what takes precedence while they cannot be.
type Mode string

const (
	// Enforce never lets this scheduler and an unchecked one allocate from the same driver at the same time.
	Enforce Mode = "Enforce"
	// BestEffort lets both continue.
	BestEffort Mode = "BestEffort"
	// Off checks nothing.
	Off Mode = "Off"
)

// String implements pflag.Value.
func (m *Mode) String() string { return string(*m) }

// Type implements pflag.Value.
func (m *Mode) Type() string { return "mode" }

// Set implements pflag.Value.
func (m *Mode) Set(value string) error {
	if *m = Mode(value); *m != Enforce && *m != BestEffort && *m != Off {
		return errors.New("want Enforce, BestEffort or Off")
	}
	return nil
}
