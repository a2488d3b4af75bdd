//go:build !unix

package demo

import "errors"

// Freeze needs Unix signals.
func (c *Child) Freeze() error { return errors.ErrUnsupported }

// Thaw needs Unix signals.
func (c *Child) Thaw() error { return errors.ErrUnsupported }
