// Package render prints the answers of kubectl gpu. No text from a cluster or a file reaches the terminal unescaped.
package render

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"
)

// Style is how much to print, and how.
type Style struct {
	Wide, Colour, NoHeaders bool
	// Namespaces adds a column for them.
	Namespaces bool
}

// Printable spells out the characters that could steer a terminal, break a line or reorder one.
func Printable(text string) string { return escape(text, false) }

// escape writes \u and four digits, which is valid inside a JSON string too.
func escape(text string, keepLines bool) string {
	if isPlain(text) {
		return text
	}
	unsafe := func(r rune) bool {
		if r < unicode.MaxASCII {
			return r < ' ' && (r != '\n' || !keepLines)
		}
		// A YAML parser refuses the last two code points of the first plane.
		return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) || r == 0xfffe || r == 0xffff
	}
	if text = strings.ToValidUTF8(text, "\ufffd"); !strings.ContainsFunc(text, unsafe) {
		return text
	}
	var escaped []byte
	for _, r := range text {
		if unsafe(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = append(escaped, string(r)...)
		}
	}
	return string(escaped)
}

// isPlain is the quick test for what nearly all text is: printable ASCII.
func isPlain[T string | []byte](text T) bool {
	for i := range len(text) {
		if text[i] < ' ' || text[i] > '~' {
			return false
		}
	}
	return true
}

// page gathers output, so that there is one write to check.
type page struct {
	Style
	text strings.Builder
}

func (p *page) line(format string, args ...any) {
	p.text.WriteString(Printable(fmt.Sprintf(format, args...)) + "\n")
}

func (p *page) header(cells ...any) {
	if !p.NoHeaders {
		p.row(cells...)
	}
}

// painted is a cell that this package has coloured. It must come last, as its codes would count towards a column's width.
type painted string

func (p *page) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if ready, isPainted := cell.(painted); isPainted {
			texts[i] = string(ready)
		} else {
			texts[i] = cmp.Or(Printable(fmt.Sprint(cell)), "<none>")
		}
	}
	p.text.WriteString(strings.Join(texts, "\t") + "\n")
}

func (p *page) writeTo(out io.Writer) error {
	var aligned strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 3, ' ', 0)
	_, err := io.WriteString(table, p.text.String())
	if err = cmp.Or(err, table.Flush()); err == nil {
		_, err = io.WriteString(out, aligned.String())
	}
	return err
}
