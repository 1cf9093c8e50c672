version: "2"

run:
  allow-parallel-runners: true

formatters:
  enable: [gofumpt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/surehop/surehop]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocritic
    - godox
    - intrange
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - usestdlibvars
    - wastedassign
  exclusions:
    presets: [std-error-handling]
  settings:
    gocritic:
      disabled-checks: [appendAssign, mapKey]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-keys-type
        - name: error-return
        - name: error-strings
        - name: exported
          arguments: [disable-stuttering-check]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-naming
    # Each layer imports only the layers before it, and the core compiles no database
    # driver, OpenTelemetry or testcontainers.
    depguard:
      rules:
        internal:
          list-mode: lax
          files: ["${base-path}/internal/**", "!${base-path}/internal/{dispatch,handling}/**", "!$test"]
          allow: [github.com/surehop/surehop/internal/]
          deny: &upward
            - pkg: github.com/surehop/surehop
              desc: a package imports only the layers before its own
        client:
          list-mode: lax
          files: ["${base-path}/*.go", "!$test"]
          allow: [github.com/surehop/surehop/internal/]
          deny: *upward
        building-blocks:
          list-mode: lax
          files: ["${base-path}/{topology,publisher,idempotency}/**", "!$test"]
          allow:
            - github.com/surehop/surehop$
            - github.com/surehop/surehop/internal/
            - github.com/surehop/surehop/topology$ # for topology/specfile
          deny: *upward
        services:
          list-mode: lax
          files: ["${base-path}/{consumer,internal/dispatch,internal/handling,outbox,deadletter}/**", "!$test"]
          allow:
            - github.com/surehop/surehop$
            - github.com/surehop/surehop/consumer/internal/
            - github.com/surehop/surehop/idempotency
            - github.com/surehop/surehop/internal/
            - github.com/surehop/surehop/publisher
            - github.com/surehop/surehop/topology
          deny: *upward
        stores:
          files: ["${base-path}/store/**", "!$test"]
          deny:
            - pkg: github.com/surehop/surehop/otelsurehop
            - pkg: github.com/surehop/surehop/surehoptest
            - pkg: go.opentelemetry.io
        library:
          files: ["!${base-path}/{cmd,examples,integration}/**", "!$test"]
          deny:
            - pkg: github.com/surehop/surehop/cmd
            - pkg: github.com/surehop/surehop/examples
        core:
          files:
            - "${base-path}/*.go"
            - "${base-path}/{internal,topology,publisher,idempotency,consumer,outbox,deadletter}/**"
            - "!$test"
          deny:
            - pkg: github.com/go-sql-driver
            - pkg: github.com/jackc
            - pkg: github.com/redis
            - pkg: go.opentelemetry.io
            - pkg: modernc.org
        main-module:
          files: ["!${base-path}/integration/**"]
          deny:
            - pkg: github.com/testcontainers
            - pkg: github.com/ThreeDotsLabs
        checker:
          list-mode: strict
          files: ["${base-path}/integration/chaos/{check,ledger}/**", "!$test"]
          allow: [$gostd, github.com/surehop/surehop/integration/chaos/ledger]
