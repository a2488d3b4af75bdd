package cluster

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
)

// A Token is the value of a lock in Redis, unique to one acquisition:
//
//	al1 <uuid> <Unix milliseconds> <process>
//
// where the process, as in the queues, is
//
//	<uuid of its Store> <pid> <host> <label>
type Token string

const (
	tokenFormat = "al1"
	idLength    = 36 // of a UUID; the scripts know it too
)

// NewToken returns a token that was never used before.
func (s *Store) NewToken() Token {
	since := strconv.FormatInt(time.Now().UnixMilli(), 10)
	return Token(tokenFormat + " " + uuid.NewString() + " " + since + " " + s.process)
}

// A Process is a holder of a lock, or a waiter for it.
type Process struct {
	Host  string
	PID   int
	Label string

	id string
}

func describeProcess(label string) string {
	host, _ := os.Hostname() // it is only shown to people, so empty will do
	return fmt.Sprintf("%s %d %s %s", uuid.NewString(), os.Getpid(), strings.ReplaceAll(host, " ", "_"), label)
}

func parseProcess(text string) (Process, bool) {
	fields := strings.SplitN(text, " ", 4)
	if len(fields) < 4 || len(fields[0]) != idLength {
		return Process{}, false
	}
	pid, err := strconv.Atoi(fields[1])
	return Process{id: fields[0], PID: pid, Host: fields[2], Label: fields[3]}, err == nil
}

// parseToken reports false for the value of another library's lock.
func parseToken(value string) (holder Process, since time.Time, ok bool) {
	fields := strings.SplitN(value, " ", 4)
	if len(fields) < 4 || fields[0] != tokenFormat {
		return Process{}, time.Time{}, false
	}
	millis, err := strconv.ParseInt(fields[2], 10, 64)
	holder, ok = parseProcess(fields[3])
	return holder, time.UnixMilli(millis), ok && err == nil
}
