MODULES := $(sort $(patsubst %/go.mod,%,$(shell find . -name go.mod -not -path '*/testdata/*')))
FULL_SIZE := Gibibyte|LargeUploads|HealthyCallsAreCheap
DOC_SEEDS := 1,2,3
LINT_VERSION := v2.15.0
LINT := $(CURDIR)/.bin/$(LINT_VERSION)/golangci-lint

# each runs a command in every module, and stops at the first failure.
each = @set -e; for m in $(MODULES); do echo "== $$m: $(notdir $(firstword $(1))) $(word 2,$(1))"; (cd $$m && $(1)); done

.PHONY: test bench lint tidy

test:
	$(call each,go test -race -timeout 30m ./...)
	@echo "== .: the largest transfers and exact allocations, which the race detector would distort"
	go test -run '$(FULL_SIZE)' .

# RUN is a pattern for go test -run. ONLY names subjects and SEEDS seeds, with commas
# between; with either, the docs are left as they are.
bench:
	cd bench && go test -timeout 1h -measure -run '$(RUN)' -only '$(ONLY)' -seeds '$(or $(SEEDS),$(DOC_SEEDS))' $(if $(ONLY)$(SEEDS),,-docs ../docs)

lint: $(LINT)
	$(call each,go build -o /dev/null ./...)
	$(call each,go vet ./...)
	$(call each,$(LINT) run --allow-parallel-runners --config $(CURDIR)/.golangci.yml ./...)

tidy:
	$(call each,go mod tidy)

$(LINT):
	GOBIN=$(dir $@) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
