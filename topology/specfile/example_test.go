package specfile_test

import (
	"fmt"
	"log"

	"github.com/surehop/surehop/topology/specfile"
)

func ExampleLoad() {
	file, err := specfile.Load("testdata/shop.yaml", specfile.Config{})
	if err != nil {
		log.Fatal(err)
	}
	for _, queue := range file.Spec.Queues {
		fmt.Println(queue.Name, queue.Retry)
	}
	// Output:
	// billing [5s 1m0s]
	// café []
}
