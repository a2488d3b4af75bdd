package cluster

import (
	"cmp"
	"sync"
	"time"

	"github.com/actorlock/actorlock/cluster/internal/transport"
	"github.com/actorlock/actorlock/internal/clock"
)

// A Mode says what an acquisition does about other processes.
type Mode uint8

const (
	// Try takes a free lock or leaves no trace.
	Try Mode = iota
	// Wait takes a free lock or joins the queue.
	Wait
	// Yield is Wait, but never ahead of a waiting process.
	Yield
)

// Readers is the limit of a share that any number may have at once.
const Readers = -1

// MaxLimit is the highest limit of a semaphore.
const MaxLimit = 1_000_000_000

// A Share is one process's part of a lock, as a weight under a limit. For readers
// the weight is 1 while new local ones may join, and 0 while the old ones finish.
type Share struct {
	Limit int64 // Readers, or the semaphore's
	// Least and Most bound the weight that is asked for, in all. Without Least,
	// the process waits in the queue as the Mode says.
	Least, Most int64

	// For Adjust only.

	// Keep is the weight in use. The rest is given up first, so after an error only that much is left.
	Keep int64
	// Serial starts at 1 and rises with each Adjust of a token. Redis ignores one that comes late.
	Serial int64
}

// A Call is one exchange with Redis about one lock: a renewal, an adjustment, or
// a release and an acquisition in one atomic step, either of which may be missing.
type Call struct {
	Name string

	Renew   Token
	Release Token
	Acquire Token
	// Adjust changes the weight of a share, or turns an exclusive hold into a share.
	// It neither creates nor renews one, and brings no fence.
	Adjust Token
	// Share, unless zero, makes Acquire ask for a share. Renew and Release need none.
	Share Share

	// TTL is the lease that Renew or Acquire asks for, or that Adjust has.
	TTL time.Duration
	// KeepFor, if positive, makes Release leave the lock taken, by nobody, for that long.
	KeepFor time.Duration

	Issued int64 // the last fence issued under Release or Adjust, if Redis lacks it
	Place  int64 // from the last Reply, to get that place back if the queue has lost it
	Mode   Mode  // of the acquisition, or of the adjustment if that asks for more
	Leave  bool  // leave the queue
	// Unanswered says that an earlier call about this lock may still be waiting to go out.
	Unanswered bool
	// Deadline, unless zero, is when the sender gives the call up. From then on
	// it is dropped from a lane's queue, and whatever it acquires is released.
	// A renewal gets a new one in each lane; see [MaxRenewalWait].
	Deadline clock.Time
	// MayWaitUntil, unless zero, lets a renewal wait that long behind others; see [Store.Crowded].
	MayWaitUntil clock.Time
	// LateAt, unless zero, is when a renewal is late. While many are, acquisitions fail.
	LateAt clock.Time

	request  transport.Request
	slot     uint16
	store    *Store
	receiver Receiver

	// For a member of a quorum.
	undo    bool    // Release a partial acquisition, and wait at Place
	restore restore // what Renew puts back if it is missing
	recheck bool    // Renew follows a restore, and must lead to no other
	hasCopy bool    // the member has only a copy that does not count yet, so Held was cleared
	reserve int64   // raise the fence mark at least this far with a grant

	// revoked says that Release is done, and that the grant of Acquire fell into a pause and must be released.
	revoked bool

	Reply Reply
}

// Calls are half of what a lock allocates, unless they are used again.
var spareCalls = sync.Pool{New: func() any { return new(Call) }}

// NewCall returns an empty Call.
func NewCall() *Call { return spareCalls.Get().(*Call) }

// Free lets NewCall use a call again. It is for the call's receiver, once that has read the reply.
func (c *Call) Free() {
	*c = Call{}
	spareCalls.Put(c)
}

// A Reply is the outcome of a Call.
type Reply struct {
	// Err says that the call failed, in which case it may or may not have run.
	Err error
	// Clean, with Err, says that nothing of the acquisition is left in Redis.
	Clean bool
	// Missing says that the released token was certainly gone already.
	Missing bool

	// Held says that the lock was acquired or renewed, for a TTL from Sent at least.
	// After Adjust it says only that the token was found.
	Held bool
	Sent clock.Time

	// Weight is what the share has now: from Least to Most, or else Keep.
	Weight int64
	// JoinFor is how long local readers may join the share, unless [Listener.Contended] comes first.
	JoinFor time.Duration
	// OtherLimit, unless zero, is the limit of the present holders, which differs from the call's.
	OtherLimit int64

	// Fence is above every earlier fence of the lock.
	Fence int64
	// Ceiling is how far local hand-offs may count up from Fence. It rises by
	// one each microsecond.
	Ceiling int64
	// Turn is how long the lock may be handed on locally.
	Turn time.Duration

	// RetryAfter is when to ask again for a busy lock or for more weight, unless woken before.
	RetryAfter time.Duration
	// Place is the process's position in the queue of a busy lock.
	Place int64

	clock int64 // the server's microseconds
}

// A Receiver takes back finished calls. It must not block.
type Receiver interface {
	Replied(*Call)
}

// unawaited receives the calls that the Store makes for itself.
type unawaited struct{}

func (unawaited) Replied(*Call) {}

func (c *Call) finish(reply Reply) {
	mayHold := c.Acquire != "" && (reply.Held || (reply.Err != nil && !reply.Clean))
	if mayHold && c.Deadline != 0 && clock.Now() >= c.Deadline {
		// The sender's own release may have overtaken the acquisition.
		c.store.Send(&Call{Name: c.Name, Release: c.Acquire, Deadline: clock.Now().Add(c.TTL)}, unawaited{})
		reply = Reply{Err: cmp.Or(reply.Err, transport.ErrBacklog)}
	}
	c.Reply = reply
	c.receiver.Replied(c)
}

// A sentCall is a Call as the transport knows it, which keeps Failed out of Call's own methods.
type sentCall Call

func (c *sentCall) Failed(err error, neverRan bool) {
	(*Call)(c).finish(Reply{Err: err, Clean: neverRan})
}

func callOf(r *transport.Request) *Call { return (*Call)(r.Sender.(*sentCall)) }

// checks returns the token of a call that needs it to be in Redis, and creates nothing.
func (c *Call) checks() Token { return cmp.Or(c.Renew, c.Adjust) }

// asks reports whether the call wants a lock, or more of one than it has.
func (c *Call) asks() bool {
	return c.Acquire != "" || (c.Adjust != "" && c.Share.Least > c.Share.Keep)
}

func (c *Call) releases() bool { return c.Release != "" || c.Leave || c.undo || c.revoked }

// A turn is long enough that changing hands, about two round trips, costs
// little. lua/queue.lua knows maxTurn too.
const (
	minTurn           = 2 * time.Millisecond
	maxTurn           = 50 * time.Millisecond
	roundTripsPerTurn = 20
)

// MaxRenewalWait is how long a lane keeps a renewal queued. Its sender must have repeated it by then.
const MaxRenewalWait = transport.MaxUrgentWait

// fenceLead is how many microseconds hand-offs may run ahead of the server's
// clock. No restart or failover is that quick, so the clock still outruns them.
const fenceLead = 500

// A waiter polls in case a wake-up was lost, and to show that it is alive.
// lua/queue.lua drops one that has been silent for a little over its patience.
const (
	pollInterval     = 400 * time.Millisecond
	deafPollInterval = 50 * time.Millisecond // while wake-ups cannot arrive
	patience         = time.Second
)
