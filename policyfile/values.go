package policyfile

import (
	"errors"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/steady/steady"
)

// reader turns a value of the file into a field's type. It judges the spelling
// alone: package steady decides which values make sense.
type reader[T any] func(value) (T, error)

var (
	count    = quantity(parseInt)
	number   = quantity(parseFloat)
	duration = quantity(parseDuration)
	size     = quantity(parseSize)

	jitter = choice(map[string]steady.Jitter{
		"full": steady.FullJitter, "equal": steady.EqualJitter, "decorrelated": steady.DecorrelatedJitter, "none": steady.NoJitter,
	})
	keyMode = choice(map[string]steady.KeyMode{
		"inject": steady.InjectKey, "caller": steady.CallerKey, "none": steady.NoKey, "read_only": steady.ReadOnly,
	})
	priority = choice(map[string]steady.Priority{
		"low": steady.LowPriority, "normal": steady.NormalPriority, "high": steady.HighPriority,
	})
)

// scalar reads one value, whatever its letter case.
func scalar[T any](parse func(string) (T, error)) reader[T] {
	return func(v value) (parsed T, err error) {
		text, err := v.text()
		if err != nil {
			return parsed, err
		}
		if parsed, err = parse(strings.ToLower(strings.TrimSpace(text))); err != nil {
			return parsed, v.errorf("%s %w", quote(text), err)
		}
		return parsed, nil
	}
}

// list never returns nil, which would inherit, for an empty list.
func list[T any](read reader[T]) reader[[]T] {
	return func(v value) ([]T, error) {
		items, err := v.items()
		if err != nil {
			return nil, err
		}
		parsed := make([]T, len(items))
		for i, item := range items {
			if parsed[i], err = read(item); err != nil {
				return nil, err
			}
		}
		return parsed, nil
	}
}

func choice[T any](names map[string]T) reader[T] {
	return scalar(func(text string) (T, error) {
		chosen, ok := names[text]
		if !ok {
			return chosen, errors.New("is not one of " + strings.Join(slices.Sorted(maps.Keys(names)), ", "))
		}
		return chosen, nil
	})
}

// isOff also takes "false", which is what YAML 1.1 tools rewrite "off" as.
func isOff(text string) bool {
	return strings.EqualFold(text, "off") || strings.EqualFold(text, "false")
}

// quantity reads a positive amount, or off. In a Policy zero inherits and -1 is
// Off, and whoever types those numbers may mean neither.
func quantity[T ~int | ~int64 | ~float64](parse func(string) (T, error)) reader[T] {
	return scalar(func(text string) (T, error) {
		if isOff(text) {
			return steady.Off, nil
		}
		amount, err := parse(text)
		if err == nil && amount <= 0 {
			err = errors.New("is not above zero: write off to turn this off, or leave the key out to inherit")
		}
		return amount, err
	})
}

// maxHeaderName bounds work that is done again for every host that inherits the name.
const maxHeaderName = 1 << 10

// headerName keeps "header: off" or "header: true" from naming a header so.
func headerName(v value) (string, error) {
	name, err := v.text()
	switch {
	case err != nil:
	case v.node.ShortTag() != "!!str" || isOff(name) || strings.EqualFold(name, "none"):
		err = v.errorf("expected a header's name: to send no key, set mode to caller or none")
	case len(name) > maxHeaderName:
		err = v.errorf("the name is longer than 1 KiB")
	}
	return name, err
}

var errTooLarge = errors.New("is too large")

func parseFloat(text string) (float64, error) {
	f, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
		return 0, errors.New("is not a number")
	}
	return f, nil
}

// parseInt also takes 4.0 and 1e3, which JSON does not tell from integers.
func parseInt(text string) (int, error) {
	f, err := parseFloat(text)
	switch {
	case err != nil || f != math.Trunc(f):
		return 0, errors.New("is not a whole number")
	case math.Abs(f) > math.MaxInt32:
		return 0, errTooLarge
	}
	return int(f), nil
}

var spacedUnit = regexp.MustCompile(`([\d.]) *([a-zµμ]+) *`)

func parseDuration(text string) (time.Duration, error) {
	if f, err := parseFloat(text); err == nil && f > 0 {
		return 0, errors.New("has no unit: write a duration such as 250ms or 2s")
	}
	d, err := time.ParseDuration(spacedUnit.ReplaceAllString(text, "$1$2"))
	if err != nil {
		return 0, errors.New("is not a duration such as 250ms or 1m30s (the units are ns, us, ms, s, m and h)")
	}
	return d, nil
}

// sizeUnits has no k, m or g: tools disagree on whether they count in 1000s.
var sizeUnits = map[string]float64{
	"": 1, "b": 1,
	"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
	"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
}

func parseSize(text string) (int64, error) {
	digits := strings.TrimRight(text, "bikmgt")
	unit, known := sizeUnits[text[len(digits):]]
	f, err := parseFloat(strings.TrimSpace(digits))
	switch {
	case err != nil || !known || unit == 1 && f != math.Trunc(f):
		return 0, errors.New("is not a size such as 4MiB, 4MB or a whole number of bytes")
	case math.Abs(f*unit) > 1<<53:
		return 0, errTooLarge
	}
	return int64(math.Round(f * unit)), nil
}
