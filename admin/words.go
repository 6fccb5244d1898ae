package admin

import (
	"fmt"
	"strconv"
	"time"
	"unicode"
	"unicode/utf8"
)

// seconds is a duration that is a number of seconds in JSON, and is rounded for people.
type seconds time.Duration

func (s seconds) MarshalJSON() ([]byte, error) {
	return strconv.AppendFloat(nil, time.Duration(s).Round(time.Microsecond).Seconds(), 'f', -1, 64), nil
}

func (s seconds) String() string {
	switch d := time.Duration(s); {
	case d < time.Second:
		return decimal(d.Seconds()*1000) + " ms"
	case d < time.Minute:
		return decimal(d.Seconds()) + " s"
	default:
		return span(d)
	}
}

// span gives d in its largest unit that leaves at least two of them.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%d h", d/time.Hour)
	}
	return fmt.Sprintf("%d days", d/day)
}

func relative(t time.Time) string {
	switch d := time.Since(t); {
	case d.Abs() < time.Second:
		return "just now"
	case d < 0:
		return "in " + span(d.Abs())
	default:
		return span(d) + " ago"
	}
}

// decimal keeps a tenth only where it matters.
func decimal(x float64) string {
	switch {
	case x > 0 && x < 0.1:
		return fmt.Sprintf("%.1g", x)
	case x > 0 && x < 10:
		return fmt.Sprintf("%.1f", x)
	}
	return number(int64(x + 0.5))
}

type integer interface{ int | int64 | uint32 }

func number[N integer](n N) string { return groupDigits(fmt.Sprint(n)) }

func groupDigits(digits string) string {
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func plural[N integer](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return number(n) + " " + many
}

func capitalize(s string) string {
	first, size := utf8.DecodeRuneInString(s)
	if size == 0 {
		return s
	}
	return string(unicode.ToUpper(first)) + s[size:]
}
