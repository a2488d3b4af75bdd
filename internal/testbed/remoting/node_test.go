package remoting

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"
	"github.com/asynkron/protoactor-go/cluster/identitylookup/disthash"
	"github.com/asynkron/protoactor-go/protobuf/protoc-gen-go-grain/test/hello"
	"github.com/asynkron/protoactor-go/remote"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/actorlock/actorlock/actor/grain"
	"github.com/actorlock/actorlock/actor/locking"
	"github.com/actorlock/actorlock/actor/singleton"
	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

// Each node is a process, since two remotes in one race with each other.
const envNode = "ACTORLOCK_TEST_NODE"

func TestMain(m *testing.M) {
	if encoded := os.Getenv(envNode); encoded != "" {
		var s setup
		if err := errors.Join(json.Unmarshal([]byte(encoded), &s), redistest.Run(func(t redistest.T) { s.serve(t) })); err != nil {
			log.Fatal(err)
		}
		return
	}
	redistest.TestsPerCore(3, 1)
	m.Run()
}

type setup struct {
	Redis          redistest.Endpoint
	Host           string // the address of the node that has the grains and the desk; this one's if empty
	WithRejections bool
}

// A node is the test's end of a process that answers each command with a line.
type node struct {
	*testing.T
	address  string
	process  *os.Process
	commands *os.File
	lines    chan string
}

func start(t *testing.T, s setup) *node {
	t.Helper()
	encoded, err := json.Marshal(s)
	self, selfErr := os.Executable()
	in, commands, pipeErr := os.Pipe()
	cmd := exec.Command(self)
	out, outErr := cmd.StdoutPipe()
	var stderr strings.Builder
	cmd.Env, cmd.Stdin, cmd.Stderr = append(os.Environ(), envNode+"="+string(encoded)), in, &stderr
	if err := errors.Join(err, selfErr, pipeErr, outErr, cmd.Start(), in.Close()); err != nil {
		t.Fatal(err)
	}
	n := &node{T: t, process: cmd.Process, commands: commands, lines: make(chan string, 100)}
	t.Cleanup(func() {
		_, _, _ = cmd.Process.Kill(), cmd.Wait(), commands.Close()
		if t.Failed() {
			t.Log(&stderr)
		}
	})
	go func() {
		for lines := bufio.NewScanner(out); lines.Scan(); {
			n.lines <- lines.Text()
		}
	}()
	n.address = n.next()
	return n
}

func (n *node) next() string {
	n.Helper()
	return redistest.Receive(n, "a node's answer", n.lines)
}

func (n *node) tell(command string) { fmt.Fprintln(n.commands, command) }

func (n *node) expect(command, want string) {
	n.Helper()
	n.tell(command)
	if got := n.next(); got != want {
		n.Errorf("%s: got %q, want %q", command, got, want)
	}
}

func (s *setup) serve(t redistest.T) {
	system, _ := redistest.NewSystem(t)
	locks, err := lockactor.New(system, s.Redis.NewClients(t)[0], lockactor.WithTTL(3*time.Second))
	if err != nil {
		t.Fatalf("%v", err)
	}
	plugin := locking.Plugin(locks, locking.GuardTimeout(time.Second),
		locking.Guard(func(*cluster.GrainRequest) string { return "guarded" }),
		locking.Guard(func(*emptypb.Empty) string { return "guarded" }))
	desk := actor.PropsFromFunc(func(ctx actor.Context) {
		if _, ok := ctx.Message().(*emptypb.Empty); ok {
			ctx.Respond(ctx.Message())
		}
	}, plugin)

	options := []cluster.ConfigOption{cluster.WithRequestTimeout(redistest.Patience), cluster.WithKinds(
		cluster.NewKind("desk", desk), hello.NewHelloKind(func() hello.Hello { return greeter{} }, 0, plugin))}
	if s.WithRejections {
		options = append(options, grain.WithRejections())
	}
	c := cluster.New(system, cluster.Configure("test", s, disthash.New(), remote.Configure("127.0.0.1", 0), options...))
	c.StartMember()
	if _, err := system.Root.SpawnNamed(desk, "desk"); err != nil {
		t.Fatalf("%v", err)
	}

	commands := s.commands(c, locks)
	fmt.Println(system.Address())
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(commands[lines.Text()]())
	}
}

func (s *setup) commands(c *cluster.Cluster, locks *lockactor.Locker) map[string]func() string {
	root, ctx := c.ActorSystem.Root, context.Background()
	desk := actor.NewPID(cmp.Or(s.Host, c.ActorSystem.Address()), "desk")
	var candidate *actor.PID
	counts := make(chan string, 1)
	return map[string]func() string{
		"generated client": func() string { return outcome(hello.GetHelloGrainClient(c, "1").SayHello(&emptypb.Empty{})) },
		"cluster.Request":  func() string { return outcome(c.Request("1", "desk", &emptypb.Empty{})) },
		"future":           func() string { return outcome(root.RequestFuture(desk, &emptypb.Empty{}, time.Hour).Result()) },
		"Ask":              func() string { return outcome(locking.Ask[*emptypb.Empty](ctx, root, desk, &emptypb.Empty{})) },
		"actor": func() string {
			responses := make(chan any, 1)
			root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
				if _, started := ctx.Message().(*actor.Started); started {
					ctx.Request(desk, &emptypb.Empty{})
				} else {
					responses <- ctx.Message()
				}
			}))
			return outcome(<-responses, nil)
		},

		"campaign": func() string {
			props, err := singleton.Props(locks, "leader", func(context.Context, int64) *actor.Props {
				return actor.PropsFromProducer(func() actor.Actor { return new(counter) })
			})
			candidate = root.Spawn(props)
			return outcome(nil, err)
		},
		"resign": func() string { return outcome(nil, root.StopFuture(candidate).Wait()) },
		"send 100": func() string {
			for i := range int64(100) {
				root.Send(candidate, wrapperspb.Int64(i))
			}
			go func() {
				count, err := locking.Ask[*wrapperspb.StringValue](ctx, root, candidate, &emptypb.Empty{})
				counts <- cmp.Or(count.GetValue(), outcome(nil, err))
			}()
			return "sent"
		},
		"count":         func() string { return <-counts },
		"send a string": func() string { return outcome(root.RequestFuture(candidate, "no protobuf", time.Hour).Result()) },
	}
}

// outcome describes what a caller has got.
func outcome(response any, err error) string {
	form := "the response"
	if err != nil {
		form, response = "the error", err
	}
	if rejected, ok := locking.AsRejected(response); ok {
		cause := errors.Is(rejected, context.DeadlineExceeded) && strings.Contains(rejected.Error(), `"guarded"`)
		return fmt.Sprintf("%s is a %T with the cause: %t", form, response, cause)
	} else if err != nil {
		return err.Error()
	}
	return "ok"
}

// StartMember implements [cluster.ClusterProvider], for a cluster whose only member is the host.
func (s *setup) StartMember(c *cluster.Cluster) error {
	member := &cluster.Member{Id: c.ActorSystem.ID, Kinds: c.GetClusterKinds()}
	if s.Host != "" {
		member.Id = "host"
	}
	member.Host = "127.0.0.1"
	_, err := fmt.Sscanf(cmp.Or(s.Host, c.ActorSystem.Address()), "127.0.0.1:%d", &member.Port)
	c.MemberList.UpdateClusterTopology(cluster.Members{member})
	return err
}

func (*setup) StartClient(*cluster.Cluster) error { return errors.ErrUnsupported }
func (*setup) Shutdown(bool) error                { return nil }

type greeter struct{}

func (greeter) Init(cluster.GrainContext)           {}
func (greeter) Terminate(cluster.GrainContext)      {}
func (greeter) ReceiveDefault(cluster.GrainContext) {}

func (greeter) SayHello(*emptypb.Empty, cluster.GrainContext) (*hello.SayHelloResponse, error) {
	return &hello.SayHelloResponse{}, nil
}

// A counter is the singleton. It says how many numbers have come in order since it was last asked.
type counter struct{ next int64 }

func (c *counter) Receive(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case *wrapperspb.Int64Value:
		if message.Value == c.next {
			c.next++
		}
	case *emptypb.Empty:
		ctx.Respond(wrapperspb.String(fmt.Sprint(c.next, " at ", ctx.ActorSystem().Address())))
		c.next = 0
	}
}
