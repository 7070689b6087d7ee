package main

import (
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/creack/pty"
	"k8s.io/cli-runtime/pkg/genericiooptions"
)

const savedCluster = "../../test/kubectl/testdata/saved.yaml"

var colourCode = regexp.MustCompile("\x1b\\[\\d+m")

// onTerminal returns what a command shows on a pseudo-terminal. With a pipe, standard output goes there instead.
func onTerminal(t *testing.T, pipe io.Writer, args ...string) string {
	t.Helper()
	screen, terminal, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	shown := make(chan []byte)
	go func() {
		text, _ := io.ReadAll(screen) // Linux reports the terminal's closing as an error.
		shown <- text
	}()
	streams := genericiooptions.IOStreams{Out: terminal, ErrOut: terminal}
	if pipe != nil {
		streams.Out = pipe
	}
	status := run(t.Context(), args, streams)
	terminalErr := terminal.Close()
	text := string(<-shown)
	if screenErr := screen.Close(); status != 0 || terminalErr != nil || screenErr != nil {
		t.Fatalf("status %d, closing gives %v and %v, after:\n%s", status, terminalErr, screenErr, text)
	}
	return text
}

func TestColourOnlyOnATerminal(t *testing.T) {
	nodes := []string{"nodes", "--snapshot", savedCluster}
	t.Setenv("TERM", "xterm")
	t.Setenv("NO_COLOR", "1")
	plain := onTerminal(t, nil, nodes...)
	if err := os.Unsetenv("NO_COLOR"); err != nil {
		t.Fatal(err)
	}
	coloured := onTerminal(t, nil, nodes...)
	if !strings.Contains(coloured, "\x1b[32m·\x1b[0m") || colourCode.ReplaceAllString(coloured, "") != plain {
		t.Errorf("want free GPUs in green, and else the same as under NO_COLOR:\n%q\n%q", coloured, plain)
	}
	var piped strings.Builder
	notes := onTerminal(t, &piped, nodes...)
	if text := notes + piped.String() + onTerminal(t, nil, append(nodes, "-o=json")...); colourCode.MatchString(text) {
		t.Errorf("a pipe, the notes or JSON have colour: %q", text)
	}
}

func TestProgressStaysOutOfTheAnswer(t *testing.T) {
	usual := progressInterval
	progressInterval = 0
	t.Cleanup(func() { progressInterval = usual })
	var answer strings.Builder
	shown := onTerminal(t, &answer, "simulate", "-f", savedCluster)
	if !strings.HasPrefix(shown, "tried 0 of 3 pods") || !strings.HasPrefix(answer.String(), "NAMESPACE") || strings.Contains(answer.String(), "tried") {
		t.Errorf("the terminal shows %q, and the answer is %q", shown, &answer)
	}
}
