package plug

import "context"

// WithCancel is context.WithCancel for a hold's context, whose Err also looks at
// the clock. The result's Err does too, so it is right even straight after a pause.
func WithCancel(hold context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(hold)
	return child{ctx, hold}, cancel
}

type child struct {
	context.Context
	hold context.Context
}

func (c child) Err() error {
	if c.hold.Err() != nil {
		<-c.Done() // another goroutine may still be passing the end on
	}
	return c.Context.Err()
}
