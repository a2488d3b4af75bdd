package mailbox_test

import (
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"go.opentelemetry.io/otel"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/actorlock/actorlock/internal/mailbox"
	"github.com/actorlock/actorlock/internal/testbed/redistest"
)

func TestUnmeteredActorsLiveInTheSystemButNotInItsMetrics(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	otel.SetMeterProvider(meters) // which Proto.Actor records to
	cfg := actor.Configure(actor.WithMetricProviders(meters),
		actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
	// Only the later versions have this switch.
	if enabled := reflect.ValueOf(cfg).Elem().FieldByName("MetricsEnabled"); enabled.IsValid() {
		enabled.SetBool(true)
	}
	system := actor.NewActorSystemWithConfig(cfg)

	metered := func(parent actor.SpawnerContext) bool {
		received := false
		pid := new(mailbox.Inline).Spawn(parent, actor.ReceiveFunc(func(ctx actor.Context) { received = received || ctx.Message() == "hello" }))
		system.Root.Send(pid, "hello")
		system.Root.Stop(pid)
		if !received {
			t.Fatal("the system's own root does not reach the actor")
		}
		var collected metricdata.ResourceMetrics
		if err := reader.Collect(t.Context(), &collected); err != nil {
			t.Fatal(err)
		}
		return strings.Contains(fmt.Sprint(collected.ScopeMetrics), "protoactor_actor")
	}
	if metered(mailbox.Unmetered(system)) {
		t.Error("an unmetered actor shows in the metrics")
	}
	if !metered(system.Root) {
		t.Error("an ordinary actor does not show in the metrics, so this test proves nothing")
	}
}

func TestAParentHearsOfItsChildsEnd(t *testing.T) {
	var child, terminated *actor.PID
	spawn(t, func(ctx actor.Context) {
		switch message := ctx.Message().(type) {
		case *actor.Started:
			child = new(mailbox.Inline).Spawn(ctx, actor.ReceiveFunc(func(actor.Context) {}))
			ctx.Stop(child)
		case *actor.Terminated:
			terminated = message.Who
		}
	})
	if terminated == nil || !terminated.Equal(child) {
		t.Fatalf("the parent heard of the end of %v, want %v", terminated, child)
	}
}

func TestAStoppedActorIgnoresWhatIsPostedToItsMailbox(t *testing.T) {
	system, logs := redistest.NewSystem(t)
	inline, late := new(mailbox.Inline), false
	pid := inline.Spawn(system.Root, actor.ReceiveFunc(func(ctx actor.Context) { late = late || ctx.Message() == "late" }))
	system.Root.Stop(pid)
	inline.PostUserMessage("late")
	if _, alive := system.ProcessRegistry.GetLocal(pid.Id); alive || late || len(logs.Lines("late")) > 0 {
		t.Fatalf("alive: %v, received: %v, logged: %q", alive, late, logs.Lines("late"))
	}
}

func TestAPanicSparesTheSenderAndTheActorGoesOn(t *testing.T) {
	starts, failures := 0, 0
	inline := spawn(t, func(ctx actor.Context) {
		switch ctx.Message().(type) {
		case *actor.Started:
			starts++
		case string:
			failures++
			panic("on purpose")
		}
	})
	spawn(t, func(actor.Context) {}) // with the same Props
	inline.PostUserMessage("fail")
	inline.PostUserMessage("fail")
	if starts != 1 || failures != 2 {
		t.Fatalf("the actor started %d times and got %d messages, want 1 and 2", starts, failures)
	}
}
