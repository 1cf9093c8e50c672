package topology_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/topology"
)

func ExampleDeclare() {
	ctx := context.Background()
	client, err := surehop.Dial(ctx, surehop.Config{URLs: []string{os.Getenv("AMQP_URL")}})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close(ctx)

	billing := topology.Queue{
		Name:     "billing",
		Bindings: []topology.Binding{{Exchange: "shop", Key: "order.*"}},
		Retry:    []time.Duration{time.Second, time.Minute},
	}
	err = topology.Declare(ctx, client, topology.Spec{
		Exchanges: []topology.Exchange{{Name: "shop", Kind: topology.Topic}},
		Queues:    []topology.Queue{billing},
	})
	if err != nil {
		log.Print(err)
	}
}

func ExampleVerify() {
	ctx := context.Background()
	client, err := surehop.Dial(ctx, surehop.Config{URLs: []string{os.Getenv("AMQP_URL")}})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close(ctx)
	spec := topology.Spec{Queues: []topology.Queue{{Name: "billing", MaxLength: 100_000}}}

	err = topology.Verify(ctx, client, spec)
	if drift, ok := errors.AsType[*topology.ConflictError](err); ok {
		for _, c := range drift.Conflicts {
			fmt.Println(c.Kind, c.Name, c.Setting, c.Wanted, c.Found)
		}
		fmt.Println("missing:", drift.Missing)
	}
}

func ExampleSpec_Mermaid() {
	chart, err := topology.Spec{
		Exchanges: []topology.Exchange{{Name: "shop"}},
		Queues: []topology.Queue{{
			Name: "billing", Retry: []time.Duration{time.Minute},
			Bindings: []topology.Binding{{Exchange: "shop", Key: "order.#"}},
		}},
	}.Mermaid()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(chart)
	// Output:
	// flowchart LR
	//   n0{{"shop<br>topic"}}
	//   n1["billing.dead<br>quorum"]
	//   n2["billing.crashes<br>quorum"]
	//   n3["billing.retry.1m<br>quorum"]
	//   n4["billing<br>quorum"]
	//   n0 -->|"order.#35;"| n4
	//   n3 -.->|"retry"| n4
	//   n4 -.->|"dead"| n1
}
