package decode

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"math"
	"reflect"
	"strconv"
)

// compileDefaults converts the write defaults below f, innermost first.
func (f *Field) compileDefaults() error {
	for _, c := range f.Children {
		if err := c.compileDefaults(); err != nil {
			return err
		}
	}
	if v := f.source.WriteDefault; v != nil {
		if f.fill = f.constant(v); f.fill == nil {
			return fmt.Errorf("column %s has the write default %v, which cannot be read exactly as %s: change or remove the default",
				f.Path, v, f.source.Type)
		}
	}
	return nil
}

// constant returns a function that appends v, or nil if v does not suit f. The
// value is in Iceberg's JSON form, or is one of iceberg-go's own types.
func (f *Field) constant(v any) func(*Column) {
	type part struct {
		child int
		fill  func(*Column)
	}
	var parts []part
	object, isObject := v.(map[string]any)
	switch {
	case v == nil && f.Required:
		return nil
	case v == nil:
		return func(c *Column) { c.Null() }
	case f.Kind == Struct && isObject:
		for i, child := range f.Children {
			if v, ok := object[strconv.Itoa(child.source.ID)]; ok || child.fill == nil {
				parts = append(parts, part{i, child.constant(v)})
			} else {
				parts = append(parts, part{i, child.fill})
			}
		}
	case f.Kind == List:
		elements, ok := v.([]any)
		if !ok {
			return nil
		}
		for _, v := range elements {
			parts = append(parts, part{0, f.Children[0].constant(v)})
		}
	case f.Kind == Map && isObject:
		keys, _ := object["keys"].([]any)
		values, _ := object["values"].([]any)
		if len(keys) != len(values) || len(keys) == 0 && len(object) > 0 && object["keys"] == nil {
			return nil
		}
		for i := range keys {
			parts = append(parts, part{0, f.Children[0].constant(keys[i])}, part{1, f.Children[1].constant(values[i])})
		}
	default:
		return f.primitiveConstant(v)
	}
	for _, p := range parts {
		if p.fill == nil {
			return nil
		}
	}
	return func(c *Column) {
		for _, p := range parts {
			if c.Kind == Struct {
				c.Columns[p.child].Pad(c.n)
			}
			p.fill(c.Columns[p.child])
		}
		c.Close()
	}
}

func (f *Field) primitiveConstant(v any) func(*Column) {
	// A default comes from the table itself, so it gets the lenient conversions of a declared column.
	c := newColumn(&Field{Kind: f.Kind, width: f.width, scale: f.scale, precision: f.precision, source: f.source, declared: true})
	c.start(0)
	defer c.discard()
	if f.Kind >= Variant || c.literal(v) != OK {
		return nil
	}
	stored := bytes.Clone(c.Stored(0))
	return func(c *Column) { c.Put(stored) }
}

func (c *Column) literal(v any) Reason {
	counts := c.Kind == Int || c.Kind == Long || c.Kind == Date || c.Kind == Time || c.Kind == Timestamp
	switch value := reflect.ValueOf(v); {
	case c.Kind == Binary || c.Kind == Fixed:
		b, ok := v.([]byte)
		if s, isString := v.(string); isString {
			var err error
			b, err = hex.DecodeString(s)
			ok = err == nil
		}
		if !ok || c.Kind == Fixed && len(b) != c.width {
			return Mismatch
		}
		c.Put(b)
		return OK
	case counts && value.CanInt():
		return c.integer(value.Int(), OK)
	case counts && value.CanFloat():
		// iceberg-go reads defaults as doubles, so a larger one may have been rounded.
		if f := value.Float(); f == math.Trunc(f) && math.Abs(f) < 1<<53 {
			return c.integer(int64(f), OK)
		}
		return Inexact
	case c.Kind == Float && value.CanFloat():
		c.put32(math.Float32bits(float32(value.Float())))
		return OK
	}
	return c.Text(fmt.Append(nil, v))
}
