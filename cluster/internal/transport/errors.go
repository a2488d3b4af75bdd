package transport

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

var (
	// ErrBacklog fails a request that waited in its lane for too long.
	ErrBacklog = errors.New("the server is too far behind")

	errReplica = errors.New("the server is a replica, and locks need the primary (is the client replica-only?)")
)

type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// Refusal marks err as one that trying again will not mend.
func Refusal(err error) error { return refusal{err} }

// AsRefusal reports whether err is marked as a refusal, and returns it without the mark.
func AsRefusal(err error) (bool, error) {
	if refused, ok := errors.AsType[refusal](err); ok {
		return true, refused.error
	}
	return false, err
}

// Refused reports whether err is marked as a refusal.
func Refused(err error) bool {
	refused, _ := AsRefusal(err)
	return refused
}

// Classify marks err as a refusal if it is known to come from the user's
// configuration. Any other is an outage: proxies have their own words for those.
func Classify(err error) error {
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case Refused(err):
	case badCertificate, errors.Is(err, redis.ErrClosed):
		return refusal{err}
	case !fromServer(err):
	case mentions(err, "bad lua script"):
		return refusal{fmt.Errorf("the proxy checks the text of scripts: set its script_check_enable to 0: %w", err)}
	case redis.IsAuthError(err), Forbidden(err), Says(err, "WRONGTYPE", "DENIED", "BADVALUE"),
		mentions(err, "password", "db index", "select is not allowed", "cluster support disabled"):
		return refusal{err}
	}
	return err
}

// Forbidden reports whether the server lacks a command, or denies it or its keys to this user.
func Forbidden(err error) bool {
	return fromServer(err) && (Says(err, "NOPERM") || mentions(err,
		"user executing the script", "acl failure", "not allowed from script", "unknown redis command",
		"unknown command", "unsupported command", "invalid request", "command is not available", "not support"))
}

// CrossSlot reports whether the server takes only one slot's keys in a script.
func CrossSlot(err error) bool { return fromServer(err) && mentions(err, "crossslot", "same slot") }

// Redirects reports whether a key belongs to another node of a Redis Cluster, or is moving to one.
func Redirects(err error) bool { return Says(err, "MOVED", "ASK", "TRYAGAIN") }

func fromServer(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

// serverWide reports whether a server's error has nothing to do with the keys asked for.
func serverWide(err error) bool {
	return Says(err, "LOADING", "READONLY", "CLUSTERDOWN", "MASTERDOWN", "BUSY") || redis.IsMaxClientsError(err)
}

// Says reports whether err has one of the codes. A proxy may put "ERR" before the
// code, and Redis 6.2 wraps that of a script, as in "ERR Error running script ...: -OOM ..." or "...: WRONGTYPE ...".
func Says(err error, codes ...string) bool {
	if err == nil {
		return false
	}
	text := strings.TrimPrefix(err.Error(), "ERR ")
	return slices.ContainsFunc(codes, func(code string) bool {
		return strings.HasPrefix(text, code+" ") || strings.Contains(text, " -"+code+" ") ||
			(strings.HasPrefix(text, "Error running script") && strings.Contains(text, ": "+code+" "))
	})
}

// mentions reports whether err has one of the lower-case phrases, in any case.
func mentions(err error, phrases ...string) bool {
	text := strings.ToLower(err.Error())
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
}

type unsent struct{ error }

func (u unsent) Unwrap() error { return u.error }

// Unsent marks err as one that came before the scripts were sent.
func Unsent(err error) error { return unsent{err} }

func isUnsent(err error) bool {
	_, ok := errors.AsType[unsent](err)
	return ok
}

// neverRan reports whether err proves that the script changed nothing. Redis
// refuses for lack of memory only before the first write.
func neverRan(err error) bool {
	return isUnsent(err) || errors.Is(err, errSpent) || redis.IsAuthError(err) || serverWide(err) || CrossSlot(err) ||
		Says(err, "TRYAGAIN", "OOM") || (redis.IsPermissionError(err) && !mentions(err, "script"))
}

// connectionBroke reports whether another connection may well succeed at once.
func connectionBroke(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op != "dial" && !op.Timeout()
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe) || errors.Is(err, net.ErrClosed)
}

// Contain runs fn, and returns a panic as an error. Whatever uses the user's
// client runs the user's hooks, dialer and credentials provider.
func Contain(fn func() error) (err error) {
	defer func() {
		if reason := recover(); reason != nil {
			err = fmt.Errorf("the Redis client or one of its hooks panicked: %v", reason)
		}
	}()
	return fn()
}
