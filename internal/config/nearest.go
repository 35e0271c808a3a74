package config

import (
	"strings"
	"unicode"
)

// Nearest returns the candidate with the smallest edit distance from s, and whether it is near enough for s to be a
// typo.
func Nearest(s string, candidates []string) (best string, near bool) {
	s = strings.ToLower(s[:min(len(s), 100)])
	least := -1
	for _, c := range candidates {
		edits := editDistance(s, c)
		if len(s) >= 3 && (strings.Contains(c, s) || strings.Contains(s, c)) {
			edits = min(edits, 2)
		}
		if least < 0 || edits < least {
			best, least = c, edits
		}
	}
	return best, least <= max(2, len(s)/3)
}

// IsTypo reports whether a name equals another but for a typing error. It is stricter than Nearest,
// as both may be real names: address1 is not address2, and ip is not id.
func IsTypo(a, b string) bool {
	if a == b {
		return true
	}
	longer := max(len(a), len(b))
	if longer < 3 || longer > 100 || strings.TrimRightFunc(a, unicode.IsDigit) == strings.TrimRightFunc(b, unicode.IsDigit) {
		return false
	}
	for i := 1; i < len(a); i++ {
		if a[:i-1]+a[i:i+1]+a[i-1:i]+a[i+1:] == b { // two letters are swapped
			return true
		}
	}
	if longer == 4 && len(a) == len(b) {
		return false // too many short words differ by one letter
	}
	return longer > 3 && editDistance(a, b) <= 1+longer/12
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
