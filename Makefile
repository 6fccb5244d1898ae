# The last release. Programs written against it must keep working.
RELEASED := d2213b65455231a915545a969d0db8dcd32284a9

MODULES := $(sort $(patsubst %/go.mod,%,$(shell find . \( -name '.?*' -o -name testdata -o -name node_modules \) -prune -o -name go.mod -print)))
FULL_SIZE := Gibibyte|LargeUploads|HealthyCallsAreCheap
DOC_SEEDS := 1,2,3

OLDEST_GO := 1.25
TESTED_GO := 1.26 1.27

LINT_VERSION := v2.15.0
LINT := $(CURDIR)/.bin/$(LINT_VERSION)/golangci-lint
APIDIFF_VERSION := v0.0.0-20261211212107-2c960c75c82f
APIDIFF := $(CURDIR)/.bin/$(APIDIFF_VERSION)/apidiff

# each runs a command in every module, and stops at the first failure.
each = @set -e; for m in $(MODULES); do echo "== $$m: $(notdir $(firstword $(1))) $(word 2,$(1))"; (cd $$m && $(1)); done

.PHONY: test test-go-versions bench lint apidiff tidy

test:
	$(call each,go test -race -timeout 30m -skip '^TestNoHarm$$' ./...)
	@echo "== .: the largest transfers and exact allocations, which the race detector would distort"
	go test -run '$(FULL_SIZE)' .
	@echo "== ./bench: a small survey, which the race detector would make slow"
	cd bench && go test -run '^TestNoHarm$$' .

test-go-versions:
	.ci/go-versions '$(OLDEST_GO)' '$(TESTED_GO)' $(MODULES)

# RUN is a pattern for go test -run. ONLY names subjects and SEEDS seeds, with commas
# between; with either, the docs are left as they are.
bench:
	cd bench && go test -timeout 1h -measure -run '$(RUN)' -only '$(ONLY)' -seeds '$(or $(SEEDS),$(DOC_SEEDS))' $(if $(ONLY)$(SEEDS),,-docs ../docs)

lint: $(LINT) apidiff
	$(call each,go build -o /dev/null ./...)
	$(call each,go vet ./...)
	$(call each,$(LINT) run --allow-parallel-runners --config $(CURDIR)/.golangci.yml ./...)

apidiff: $(APIDIFF)
	.ci/apidiff $(APIDIFF) $(RELEASED)

tidy:
	$(call each,go mod tidy)

$(LINT):
	GOBIN=$(dir $@) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

$(APIDIFF):
	GOBIN=$(dir $@) go install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)
