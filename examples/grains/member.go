package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"
	"github.com/asynkron/protoactor-go/cluster/identitylookup/disthash"
	"github.com/asynkron/protoactor-go/remote"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/actorlock/actorlock/actor/locking"
	"github.com/actorlock/actorlock/examples/internal/demo"
)

const kind, identity = "account", "42"

// byIdentity guards a grain's requests with a key that all its activations share.
var byIdentity = locking.GuardFunc(func(ctx actor.Context, message any) (string, bool) {
	_, isRequest := message.(*wrapperspb.Int64Value)
	return cluster.GetClusterIdentity(ctx).AsKey(), isRequest && !*noLock
})

// An account is the grain. A request says for how many milliseconds to work.
type account struct{ env *demo.Env }

func (a account) Receive(ctx actor.Context) {
	if request, ok := ctx.Message().(*wrapperspb.Int64Value); ok {
		a.note(ctx, "begins")
		time.Sleep(time.Duration(request.Value) * time.Millisecond)
		a.note(ctx, "ends")
		ctx.Respond(&emptypb.Empty{})
	}
}

// note adds to the journal, which the parent process checks for overlaps and for gaps.
func (a account) note(ctx actor.Context, event string) {
	entry := fmt.Sprintf("%s/%s %s", ctx.Self().Address, ctx.Self().Id, event)
	if err := a.env.Redis.RPush(context.Background(), a.env.Key("journal"), entry).Err(); err != nil {
		ctx.Logger().Error("the journal is incomplete", "error", err)
	}
}

// runMember joins the cluster, and calls the grain at the same moments as the other member.
func runMember(ctx context.Context, env *demo.Env) error {
	locks, err := env.NewLocker()
	if err != nil {
		return err
	}
	accounts := cluster.NewKind(kind, actor.PropsFromFunc(account{env}.Receive, locking.Plugin(locks, byIdentity)))
	member := cluster.New(env.System, cluster.Configure("bank", splitBrain{}, disthash.New(),
		remote.Configure("127.0.0.1", 0), cluster.WithKinds(accounts)))
	member.StartMember()
	defer member.Shutdown(false)

	for round := range *rounds {
		if err := env.Meet(ctx, fmt.Sprint("round ", round), len(members)); err != nil {
			return err
		}
		future, err := member.RequestFuture(identity, kind, wrapperspb.Int64(20), cluster.WithTimeout(time.Minute))
		if err != nil {
			return err
		}
		if _, err := demo.Answer[*emptypb.Empty](ctx, future); err != nil {
			return err
		}
	}
	return nil
}

// splitBrain is a [cluster.ClusterProvider] that tells each member that it is the only one,
// as a real provider may during a network partition.
type splitBrain struct{}

func (splitBrain) StartMember(c *cluster.Cluster) error {
	host, port, err := c.ActorSystem.GetHostPort()
	if err != nil {
		return err
	}
	self := &cluster.Member{Id: c.ActorSystem.ID, Host: host, Port: int32(port), Kinds: c.GetClusterKinds()}
	c.MemberList.UpdateClusterTopology(cluster.Members{self})
	return nil
}

func (splitBrain) StartClient(*cluster.Cluster) error { return errors.ErrUnsupported }

func (splitBrain) Shutdown(bool) error { return nil }
