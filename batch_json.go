package planlimit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
)

// What encoding/json accepts as a name in a struct tag.
var validField = regexp.MustCompile(`^[\pL\p{Nd}!#$%&()*+\-./:;<=>?@\[\]^_{|}~ ]*$`)

// JSONArray counts the elements of the array in the named field of a JSON
// object or, if field is empty, of the array that is the whole body. It counts
// what encoding/json would decode into a struct: the field matches in any letter
// case, the last of several wins, and a missing or null one has no records. It
// panics on a name that a struct tag cannot hold.
func JSONArray(field string) RecordCounter {
	if !validField.MatchString(field) {
		panic(fmt.Errorf("planlimit: JSONArray(%q): encoding/json cannot name such a field", field))
	}
	shape, expected := reflect.TypeFor[[]skippedValue](), "an array"
	if field != "" {
		tag := reflect.StructTag(`json:"` + field + `,"`)
		shape = reflect.StructOf([]reflect.StructField{{Name: "Records", Type: shape, Tag: tag}})
		expected = fmt.Sprintf("an object whose field %q is an array", field)
	}
	return func(body []byte) (int, error) {
		if bytes.HasPrefix(body, []byte("\uFEFF")) {
			return 0, errors.New("the body starts with a byte-order mark, which JSON does not allow")
		}
		decoded := reflect.New(shape)
		err := json.Unmarshal(body, decoded.Interface())
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return 0, fmt.Errorf("malformed JSON at byte %d: %w", syntax.Offset, syntax)
		}
		if err != nil {
			return 0, fmt.Errorf("the body must be %s", expected)
		}
		if field != "" {
			return decoded.Elem().Field(0).Len(), nil
		}
		return decoded.Elem().Len(), nil
	}
}

// A skippedValue decodes any JSON value, and takes no memory.
type skippedValue struct{}

func (*skippedValue) UnmarshalJSON([]byte) error { return nil }
