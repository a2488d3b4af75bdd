package cluster

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

var (
	errNotReplicated = errors.New("no replica acknowledged the lock in time")
	errReplica       = errors.New("the server is a replica, and locks need the primary (is the client replica-only?)")
	errBacklog       = errors.New("the server is too far behind")
)

// A refusal is an error that trying again will not mend.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// Misconfigured reports whether err comes from configuration, such as a wrong
// password or missing rights, rather than from an outage.
func Misconfigured(err error) bool {
	_, refused := errors.AsType[refusal](err)
	return refused
}

// classify marks err as a refusal if it is one.
func classify(err error) error {
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	if badCertificate || errors.Is(err, redis.ErrClosed) || (fromServer(err) && !passing(err)) {
		return refusal{err}
	}
	return err
}

func fromServer(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

// passing reports whether a server's error describes a state that it will leave.
func passing(err error) bool {
	return serverWide(err) || cutShort(err) ||
		says(err, "TRYAGAIN", "MOVED", "ASK", "NOSCRIPT", "OOM", "MISCONF", "NOREPLICAS", "UNBLOCKED")
}

// cutShort reports whether a script was aborted halfway, because it used a key
// that it had deleted from a migrating slot. Redis has no code for that.
func cutShort(err error) bool { return strings.Contains(err.Error(), "non local key") }

// serverWide reports whether a server's error has nothing to do with the keys asked for.
func serverWide(err error) bool {
	return says(err, "LOADING", "READONLY", "CLUSTERDOWN", "MASTERDOWN", "BUSY") || redis.IsMaxClientsError(err)
}

// says reports whether err has one of the codes. Redis 6.2 wraps the code of a
// command that fails inside a script, as in "ERR Error running script ...: -OOM ...".
func says(err error, codes ...string) bool {
	text := err.Error()
	return slices.ContainsFunc(codes, func(code string) bool {
		return strings.HasPrefix(text, code+" ") || strings.Contains(text, " -"+code+" ")
	})
}

// neverRan reports whether err proves that the script changed nothing. Redis
// refuses for lack of memory only before the first write.
func neverRan(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op == "dial"
	}
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	return badCertificate || errors.Is(err, redis.ErrClosed) || redis.IsAuthError(err) || serverWide(err) || says(err, "TRYAGAIN", "OOM") ||
		(redis.IsPermissionError(err) && !strings.Contains(err.Error(), "script"))
}

// connectionBroke reports whether another connection may well succeed at once.
func connectionBroke(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op != "dial" && !op.Timeout()
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe) || errors.Is(err, net.ErrClosed)
}
