// Package waits finds deadlocks in what processes report about their long waits.
// It has no I/O, clock or goroutine.
//
// Every mode of a lock is put in terms of weight. An owner has a weight, and a
// waiter has room: it can enter once the key's owners weigh no more than that.
package waits

import (
	"bytes"
	"encoding/gob"
	"errors"
	"slices"
	"strings"

	"github.com/actorlock/actorlock/cluster"
)

// A Report is the long waits of one process. It stays the same while they do.
type Report struct {
	Keys []Key // sorted by name
	// Waits are those of callers that hold something. No other can be in a cycle.
	Waits   []Wait
	Holders []Holder
}

// A Key is one that callers have waited long for.
type Key struct {
	Name    string
	Callers int   // all that wait for it
	Since   int64 // of the first, in Unix microseconds
	Room    int64 // of the first
}

// A Wait is one caller's wait for one key.
type Wait struct {
	ID     uint64 // never used again in its process
	Key    string
	Since  int64 // in Unix microseconds
	Room   int64 // the least of its own and of those ahead of it in its process
	Holder int   // from 1
}

// A Holder is a hold that cannot end while a wait inside it lasts.
type Holder struct {
	Outer int // the earlier Holder that it is inside, from 1, or 0
	Owns  []Owner
}

// An Owner has all or part of one key, until every Holder that has it has ended.
type Owner struct {
	ID     int // within its report
	Key    string
	Weight int64
}

// whole is the weight of an exclusive owner, and more than all readers can have.
const whole = 1 << 40

// Weight returns the weight of an owner with a lock's limit and weight.
func Weight(limit, weight int64) int64 {
	if limit == 0 {
		return whole
	}
	return weight
}

// Room returns the room of a waiter with a lock's limit and weight.
func Room(limit, weight int64) int64 {
	switch limit {
	case 0:
		return 0
	case cluster.Readers:
		return whole - 1
	}
	return limit - weight
}

// Key returns the key with that name, if the report has it.
func (r *Report) Key(name string) (Key, bool) {
	i, found := slices.BinarySearchFunc(r.Keys, name, func(k Key, name string) int { return strings.Compare(k.Name, name) })
	if !found {
		return Key{}, false
	}
	return r.Keys[i], true
}

// MaxSize is about the most bytes that Encode returns.
const MaxSize = 16 << 20

// Encode returns the report as bytes. It leaves out what does not fit in
// MaxSize, which can hide a deadlock but not make one up.
func (r *Report) Encode() []byte {
	var part Report
	left := MaxSize
	fits := func(name string) bool {
		left -= len(name) + 32
		return left >= 0
	}
	for _, w := range r.Waits {
		for _, h := range r.Holders[min(len(part.Holders), w.Holder):w.Holder] {
			for _, o := range h.Owns {
				fits(o.Key)
			}
		}
		if !fits(w.Key) {
			break
		}
		part.Waits, part.Holders = r.Waits[:len(part.Waits)+1], r.Holders[:max(len(part.Holders), w.Holder)]
	}
	for len(part.Keys) < len(r.Keys) && fits(r.Keys[len(part.Keys)].Name) {
		part.Keys = r.Keys[:len(part.Keys)+1]
	}
	var encoded bytes.Buffer
	_ = gob.NewEncoder(&encoded).Encode(part) // neither these types nor a Buffer can fail
	return encoded.Bytes()
}

// Decode is the inverse of Encode. It refuses a report that [Find] could not follow.
func Decode(encoded string) (*Report, error) {
	r := new(Report)
	if err := gob.NewDecoder(strings.NewReader(encoded)).Decode(r); err != nil {
		return nil, err
	}
	for i, h := range r.Holders {
		if h.Outer < 0 || h.Outer > i {
			return nil, errors.New("a holder is inside one that does not come before it")
		}
		if slices.ContainsFunc(h.Owns, func(o Owner) bool { return o.Weight < 0 || o.Weight > whole }) {
			return nil, errors.New("an owner has an impossible weight")
		}
	}
	if slices.ContainsFunc(r.Waits, func(w Wait) bool { return w.Holder < 1 || w.Holder > len(r.Holders) }) {
		return nil, errors.New("a wait has no holder")
	}
	if slices.ContainsFunc(r.Waits, func(w Wait) bool { return w.Room < 0 }) || slices.ContainsFunc(r.Keys, func(k Key) bool { return k.Room < 0 }) {
		return nil, errors.New("a waiter could not enter a free key")
	}
	return r, nil
}
