version: "2"

run:
  timeout: 20m

linters:
  default: standard
  enable:
    - asciicheck
    - bodyclose
    - copyloopvar
    - dupl
    - durationcheck
    - errname
    - errorlint
    - funlen
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - intrange
    - misspell
    - nilnesserr
    - noctx
    - nolintlint
    - predeclared
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    funlen:
      lines: 70
      statements: 50
    gocognit:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # A table of cases is long without being complex.
      - path: _test\.go
        linters: [funlen]

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [gpusched.io/gpusched]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
