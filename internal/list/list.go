// Package list is a doubly linked list whose nodes live inside their values,
// so that, unlike with container/list, joining one allocates nothing.
package list

// A Node links one value into at most one List at a time.
type Node[T any] struct {
	prev, next *Node[T]
	list       *List[T]
	value      *T
}

// A List is a queue with removal from anywhere. The zero value is empty.
type List[T any] struct {
	first, last *Node[T]
	length      int
}

// Len returns the number of values.
func (l *List[T]) Len() int { return l.length }

// First returns the oldest value, or nil.
func (l *List[T]) First() *T {
	if l.first == nil {
		return nil
	}
	return l.first.value
}

// Last returns the newest value, or nil.
func (l *List[T]) Last() *T {
	if l.last == nil {
		return nil
	}
	return l.last.value
}

// Has reports whether n is in the list.
func (l *List[T]) Has(n *Node[T]) bool { return n.list == l }

// Push appends value, by its node n.
func (l *List[T]) Push(n *Node[T], value *T) {
	*n = Node[T]{prev: l.last, list: l, value: value}
	if l.last == nil {
		l.first = n
	} else {
		l.last.next = n
	}
	l.last = n
	l.length++
}

// Pop removes and returns the oldest value, or nil.
func (l *List[T]) Pop() *T {
	value := l.First()
	if value != nil {
		l.Remove(l.first)
	}
	return value
}

// Remove takes n out, and reports whether it was in the list.
func (l *List[T]) Remove(n *Node[T]) bool {
	if n.list != l {
		return false
	}
	if n.prev == nil {
		l.first = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.last = n.prev
	} else {
		n.next.prev = n.prev
	}
	*n = Node[T]{}
	l.length--
	return true
}

// All yields the values from the oldest on. The list must not change meanwhile.
func (l *List[T]) All(yield func(*T) bool) {
	for n := l.first; n != nil && yield(n.value); {
		n = n.next
	}
}
