MODULES := $(sort $(patsubst %/go.mod,%,$(shell find . -name go.mod -not -path '*/testdata/*')))
LINT_VERSION := v2.15.0
LINT := $(CURDIR)/.bin/$(LINT_VERSION)/golangci-lint

# each runs a command in every module, and stops at the first failure.
each = @set -e; for m in $(MODULES); do echo "== $$m: $(notdir $(firstword $(1))) $(word 2,$(1))"; (cd $$m && $(1)); done

.PHONY: test lint tidy

test:
	$(call each,go test -race ./...)

lint: $(LINT)
	$(call each,go build ./...)
	$(call each,go vet ./...)
	$(call each,$(LINT) run --allow-parallel-runners --config $(CURDIR)/.golangci.yml ./...)

tidy:
	$(call each,go mod tidy)

$(LINT):
	GOBIN=$(dir $@) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
