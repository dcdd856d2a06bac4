package containerdconfig

import (
	"errors"
	"slices"
	"strings"
)

// An edit is recorded in the file itself, so that it can be taken back whatever else has been changed there since.
// These marks are a stored format.
const (
	addedMark    = " # added by gpuwright"
	replacedMark = "# replaced by gpuwright: "

	byteOrderMark = "\ufeff"
)

// editLines leaves each line its carriage return, and lends one to a last line that has no end.
func editLines(text string, change func(lines []string) []string) string {
	body := strings.TrimPrefix(text, byteOrderMark)
	lines := strings.Split(body, "\n")
	if last := &lines[len(lines)-1]; *last != "" && strings.Contains(text, "\r\n") {
		*last += "\r"
	}
	return text[:len(text)-len(body)] + strings.TrimSuffix(strings.Join(change(lines), "\n"), "\r")
}

// apply sets values in a document that has no marks, and leaves every other line as it is.
func apply(text string, settings []setting) (string, error) {
	wanted, err := decode(text)
	if err != nil {
		return "", err
	}
	suffix := addedMark
	if strings.Contains(text, "\r\n") {
		suffix += "\r"
	}
	edited := editLines(text, func(lines []string) []string {
		for _, s := range settings {
			if spellValue(lookup(wanted, s.path...)) != spellValue(s.value) {
				lines = set(lines, s, suffix)
				put(wanted, s)
			}
		}
		return lines
	})
	if got, err := decode(edited); err != nil || !slices.Equal(spell(got), spell(wanted)) || strip(edited) != text {
		return "", errors.New("its CRI settings are written in a way that cannot be edited safely, such as an inline table")
	}
	return edited, nil
}

// spell words a document so that two can be compared.
func spell(t tree) (lines []string) {
	for _, s := range flatten(nil, t) {
		lines = append(lines, spellKey(s.path)+" = "+spellValue(s.value))
	}
	return lines
}

func set(lines []string, s setting, suffix string) []string {
	statements, table := scan(lines), s.path[:len(s.path)-1]
	assignment := func(indent string, within []string) string {
		return indent + spellKey(s.path[len(within):]) + " = " + spellValue(s.value) + suffix
	}
	indentOf := func(at int) string { return lines[at][:len(lines[at])-len(strings.TrimLeft(lines[at], " \t"))] }

	for _, old := range statements {
		if !old.header && slices.Equal(old.path(), s.path) {
			added := assignment(indentOf(old.first), old.table)
			for at := old.first; at < old.end; at++ {
				lines[at] = replacedMark + lines[at]
			}
			return slices.Insert(lines, old.end, added)
		}
	}
	// A table has one header, and none if dotted keys have made it.
	for _, old := range statements {
		if old.header && slices.Equal(old.table, table) {
			return slices.Insert(lines, old.end, assignment(indentOf(old.first)+"  ", table))
		}
		if path := old.path(); !old.header && len(old.table) < len(table) && len(path) > len(table) && slices.Equal(path[:len(table)], table) {
			return slices.Insert(lines, old.end, assignment(indentOf(old.first), old.table))
		}
	}
	if len(table) == 0 {
		return slices.Insert(lines, 0, assignment("", nil))
	}
	end := len(lines)
	if lines[end-1] == "" {
		end--
	}
	return slices.Insert(lines, end, "["+spellKey(table)+"]"+suffix, assignment("  ", table))
}

// strip takes back every edit.
func strip(text string) string {
	return editLines(text, func(lines []string) (kept []string) {
		// A header stays if somebody has put a setting of their own under it.
		header, theirs := -1, map[string]bool{}
		for _, s := range scan(lines) {
			if s.header {
				header = s.first
			} else if !isAdded(lines[s.first]) {
				if theirs[spellKey(s.path())] = true; header >= 0 {
					lines[header] = strings.Replace(lines[header], addedMark, "", 1)
				}
			}
		}
		restored := map[int]bool{}
		for _, line := range lines {
			if original, replaced := strings.CutPrefix(line, replacedMark); replaced || !isAdded(line) {
				restored[len(kept)], kept = replaced, append(kept, original)
			}
		}
		// A key that somebody has set anew cannot have its old line too.
		for _, s := range scan(kept) {
			for at := s.first; at < s.end && restored[at] && theirs[spellKey(s.path())]; at++ {
				kept[at] = "# " + kept[at]
			}
		}
		return kept
	})
}

func isAdded(line string) bool { return strings.Contains(line, addedMark) }

// diff shows only marked lines, since any other may hold a password.
func diff(before, after string) (lines []string) {
	onlyIn := func(text, other, added, replaced string) {
		others := strings.Split(other, "\n")
		header := ""
		for line := range strings.SplitSeq(text, "\n") {
			original, wasReplaced := strings.CutPrefix(line, replacedMark)
			shown, _, _ := strings.Cut(strings.TrimSpace(original), addedMark)
			isHeader := strings.HasPrefix(shown, "[")
			if at := slices.Index(others, line); at >= 0 || !wasReplaced && !isAdded(line) {
				if at >= 0 {
					others = slices.Delete(others, at, at+1)
				}
				if keys := keysOf(shown); isHeader && len(keys) > 0 {
					header = "  [" + spellKey(keys[len(keys)-1]) + "]"
				}
				continue
			}
			if header != "" && !isHeader {
				lines = append(lines, header)
			}
			if header = ""; wasReplaced {
				lines = append(lines, replaced+shown)
			} else {
				lines = append(lines, added+shown)
			}
		}
	}
	onlyIn(before, after, "- ", "+ ")
	onlyIn(after, before, "+ ", "- ")
	return lines
}
