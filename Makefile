LINT_VERSION := v2.16.0
LINT         := $(CURDIR)/bin/golangci-lint-$(LINT_VERSION)
TEST         := go test -race -count=1 -timeout=10m
FUZZTIME     ?= 30s

.PHONY: help test test-3.13 test-install lint demo bench chaos compare fuzz

help: ## List the targets. ARGS="..." passes flags to demo, bench, chaos and compare
	@awk -F ':.*## ' '/^[a-z0-9.-]+:.*## / { printf "%-12s %s\n", $$1, $$2 }' Makefile

# The fault runs check deadlines, so they get the machine to themselves.
test: ## Run every unit and integration test with the race detector
	$(TEST) ./...
	go test -count=1 ./consumer -run TestRandomRuns -sim.runs=3000
	cd integration && $(TEST) $$(go list ./... | grep -v -e /integration/chaos -e /integration/install)
	cd integration && $(TEST) -p=1 ./chaos/...

test-3.13: ## Run the publishing, consuming, topology and CLI suites on RabbitMQ 3.13.7
	cd integration && SUREHOP_TEST_RABBITMQ=3.13.7 $(TEST) ./publishing/... ./consuming/... ./declaring/... ./cli/...

test-install: ## Build a program and the CLI from a git URL, a module zip and a clone, and run them
	cd integration && go test -count=1 -timeout=15m ./install

lint: $(LINT) ## Run go vet and golangci-lint on both modules
	go vet ./...
	cd integration && go vet ./...
	$(LINT) run ./...
	cd integration && $(LINT) run ./...

demo: ## Place 10,000 orders while connections are cut and processes killed
	cd integration && go run ./cmd/demo $(ARGS)

bench: ## Measure Surehop beside its peers
	cd integration && go run ./cmd/bench $(ARGS)

chaos: ## Send a million messages through 200 faults on a three-node cluster
	cd integration && go run ./cmd/chaos $(ARGS)

compare: ## Put Surehop and its peers through the same faults on one node
	cd integration && go run ./cmd/compare $(ARGS)

fuzz: ## Run each fuzz test for FUZZTIME
	@set -e; grep -rE --include='*_test.go' -o '^func Fuzz[A-Za-z0-9_]*' . | while IFS=': ' read -r file _ name; do \
		go -C "$$(dirname "$$file")" test -run='^$$' -fuzz="^$$name\$$" -fuzztime=$(FUZZTIME) .; \
	done

$(LINT):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv bin/golangci-lint $@
