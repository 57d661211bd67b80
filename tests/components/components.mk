# The real programs that tests/e2e/backends runs, built once into .cache/. Included by the Makefile.

COMPONENTS_BIN := $(CURDIR)/.cache/bin
COLLECTOR := tests/components/collector
COLLECTOR_SOURCES := $(wildcard $(COLLECTOR)/*.go $(COLLECTOR)/go.*)
VICTORIALOGS := github.com/VictoriaMetrics/VictoriaLogs/app/%@v1.52.2
VMALERT := github.com/VictoriaMetrics/VictoriaMetrics/app/vmalert@v1.151.0
LOGQL := .cache/logql/node_modules/@grafana/lezer-logql

# GOGC trades the compiler's memory for its time.
GO := CGO_ENABLED=0 GOGC=400 GOBIN='$(COMPONENTS_BIN)' go
# Tests need no speed from these programs, and CI compiles them in every run.
UNOPTIMISED := -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w'

.PHONY: components peers

# What has no tool to make it is left out, and its tests are skipped.
components: $(if $(shell command -v go),.cache/bin/otelcol .cache/bin/victoria-logs .cache/bin/vmalert)
components: $(if $(shell command -v npm),$(LOGQL))

# For the benchmark, so compiled as a release is.
peers: .cache/bin/otelcol-filelog .cache/bin/vlagent

.cache/bin/otelcol: $(COLLECTOR_SOURCES)
	$(GO) build -C $(COLLECTOR) $(UNOPTIMISED) -tags kubernetes -o '$(CURDIR)/$@'
	@touch $@

.cache/bin/otelcol-filelog: $(COLLECTOR_SOURCES)
	$(GO) build -C $(COLLECTOR) -ldflags='-s -w' -tags filelog -o '$(CURDIR)/$@'
	@touch $@

.cache/bin/victoria-logs:
	$(GO) install $(UNOPTIMISED) $(subst %,victoria-logs,$(VICTORIALOGS))

.cache/bin/vlagent:
	$(GO) install -ldflags='-s -w' $(subst %,vlagent,$(VICTORIALOGS))

.cache/bin/vmalert:
	$(GO) install $(UNOPTIMISED) $(VMALERT)

$(LOGQL):
	npm install --silent --no-audit --no-fund --prefix .cache/logql @grafana/lezer-logql@0.3.0 @lezer/lr@1
