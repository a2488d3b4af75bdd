package cluster

// Before its first acquisition, a member finds out whether the server could keep
// a lock. Otherwise a missing right or a proxy would show only at a renewal.

import (
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/cluster/internal/transport"
)

// Of this many random keys, some are all but certain to be on another shard.
const routingProbes = 24

var errFirstKeyRouting = transport.Refusal(errors.New("a proxy sends each script to the shard of its first key, and the locks are on several: " +
	"put a hash tag such as {locks} in WithPrefix and turn on the proxy's hash tags, or connect to Redis itself"))

func (x *exchange) checkSuitable() error {
	err := x.checkRights()
	if x.member.redis.Sharded() {
		if transport.Redirects(err) { // the slots are changing: another acquisition will check
			return nil
		}
	} else if err == nil {
		err = x.checkRouting()
	}
	x.member.suitable.Store(err == nil)
	return explainFull(err)
}

// checkRights names the first command of the scripts that the server refuses.
func (x *exchange) checkRights() error {
	key := x.member.store.keys.perServer("probe", x.Home())
	cmd := x.Queue(rightsScript, true, []any{nil, nil, 1, key})
	_, err := transport.Result(cmd, x.Ask())
	return err
}

// checkRouting stores a key, and looks for it from scripts whose first keys are others.
func (x *exchange) checkRouting() error {
	keys := x.member.store.keys
	stored := keys.probe()
	cmds := []*redis.Cmd{x.Do("set", stored, "", "px", 2000)}
	for range routingProbes {
		cmds = append(cmds, x.Do("eval", "return redis.call('EXISTS', KEYS[2])", 2, keys.probe(), stored))
	}
	cmds = append(cmds, x.Do("del", stored))
	if err := x.Ask(); err != nil {
		return err
	}
	found := 0
	for _, cmd := range cmds {
		if transport.CrossSlot(cmd.Err()) { // it checks the keys, so it will send no script astray
			x.member.slotted.Store(true)
			return nil
		} else if cmd.Err() != nil {
			return cmd.Err()
		} else if cmd.Val() == int64(1) {
			found++
		}
	}
	switch gone := cmds[len(cmds)-1].Val() != int64(1); {
	case gone && x.Info().MayEvict && !x.member.store.cfg.AcceptDataLoss:
		return errEvicting
	case gone:
		return errors.New("a key that was just stored is gone")
	case found < routingProbes+1:
		return errFirstKeyRouting
	}
	return nil
}

// explain adds to a script's error what the server leaves out.
func (x *exchange) explain(err error) error {
	if transport.Forbidden(err) {
		if named := x.checkRights(); transport.Forbidden(named) {
			return named
		}
	}
	return explainFull(err)
}

func explainFull(err error) error {
	if transport.Says(err, "OOM") {
		return fmt.Errorf("%w (%s)", err, waysOutOfAFullServer)
	}
	return err
}
