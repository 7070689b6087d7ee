package snapshot

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// DefaultMaxSize is the most input that a Reader should take, unless the user asks for more.
const DefaultMaxSize = 512 << 20

// standardInput is the path that stands for Reader.Stdin.
const standardInput = "-"

var manifestExtensions = []string{".yaml", ".yml", ".json"}

// Reader reads objects as people save them.
type Reader struct {
	// Namespace is for the objects that need one and name none.
	Namespace string
	// MaxSize bounds the bytes of all paths together.
	MaxSize int64
	Stdin   io.Reader
}

// Read takes files, directories with all below them, and "-". Of two objects with one name, the later counts.
func (r Reader) Read(paths ...string) (*Snapshot, error) {
	files, err := r.listFiles(paths)
	if err != nil {
		return nil, err
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("no %s files in %s", strings.Join(manifestExtensions, ", "), someOf(paths))
	}
	var entries []*entry
	var empty []string
	left := r.MaxSize
	for _, file := range files {
		data, err := r.readFile(file, &left)
		if err != nil {
			return nil, err
		}
		found, err := decodeFile(nameOfPath(file), data, r.Namespace, func(size int64) error {
			return r.spend(&left, "the expansion of its aliases", size)
		})
		if err != nil {
			return nil, err
		}
		if entries = append(entries, found...); len(found) == 0 {
			empty = append(empty, nameOfPath(file))
		}
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf("no objects in %s", someOf(empty))
	}
	s := collect(entries)
	if len(empty) > 0 {
		s.Note("no objects in %s", someOf(empty))
	}
	return s, nil
}

// listFiles adds up the sizes first, so that too much input is refused before any is read.
func (r Reader) listFiles(paths []string) ([]string, error) {
	var files []string
	left := r.MaxSize
	for _, root := range paths {
		if root == standardInput {
			files = append(files, root)
			continue
		}
		if info, err := os.Stat(root); err != nil {
			return nil, err
		} else if info.IsDir() {
			// With this, the walk enters a directory that is named through a link.
			root += string(filepath.Separator)
		}
		err := filepath.WalkDir(root, func(path string, found fs.DirEntry, err error) error {
			hidden := err == nil && path != root && strings.HasPrefix(found.Name(), ".")
			switch {
			case hidden && found.IsDir():
				return filepath.SkipDir
			case err != nil || hidden || found.IsDir() || path != root && !slices.Contains(manifestExtensions, strings.ToLower(filepath.Ext(path))):
				return err
			}
			info, err := os.Stat(path)
			if err != nil {
				return err
			}
			files = append(files, path)
			return r.spend(&left, path, info.Size())
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

func (r Reader) spend(left *int64, path string, size int64) error {
	if *left -= size; *left < 0 {
		return fmt.Errorf("%s takes the input past %s; --max-size raises the limit", path, resource.NewQuantity(r.MaxSize, resource.BinarySI))
	}
	return nil
}

// readFile counts again, because a pipe has no size until it is read.
func (r Reader) readFile(path string, left *int64) (_ []byte, err error) {
	source := r.Stdin
	if path != standardInput {
		file, openErr := os.Open(path)
		if openErr != nil {
			return nil, openErr
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		source = file
	}
	data, err := io.ReadAll(io.LimitReader(source, min(*left, math.MaxInt64-1)+1))
	if err != nil {
		return nil, err
	}
	return data, r.spend(left, nameOfPath(path), int64(len(data)))
}

func nameOfPath(path string) string {
	if path == standardInput {
		return "standard input"
	}
	return path
}

func collect(entries []*entry) *Snapshot {
	s := New()
	var objects []Object
	var skipped, doubts []string
	for _, e := range entries {
		if e.object == nil {
			skipped = append(skipped, e.Kind)
			s.Skipped = append(s.Skipped, SkippedObject{Kind: e.Kind, Name: e.Metadata.Name, HasPodSpec: e.hasPodSpec})
			continue
		}
		if e.object.GetName() == "" {
			e.object.SetName(fmt.Sprint(e.object.GetGenerateName(), len(objects)))
		}
		objects = append(objects, e.object)
		for _, doubt := range e.doubts {
			doubts = append(doubts, fmt.Sprintf("%s: %v", e.place(), doubt))
		}
	}
	const mostDoubts = 5
	for _, doubt := range doubts[:min(len(doubts), mostDoubts)] {
		s.Note("%s", doubt)
	}
	if len(doubts) > mostDoubts {
		s.Note("%d more field(s) are unknown or repeated", len(doubts)-mostDoubts)
	}
	if len(skipped) > 0 {
		s.Note("skipped %d object(s) of other kinds: %s", len(skipped), someOf(slices.Compact(slices.Sorted(slices.Values(skipped)))))
	}
	if replaced := s.Apply(objects...); replaced > 0 {
		s.Note("%d object(s) replace an earlier one of the same name", replaced)
	}
	s.assignUIDs()
	return s
}

// someOf keeps a list of names to one line.
func someOf(names []string) string {
	const most = 5
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
