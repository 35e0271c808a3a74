version: "2"
run:
  build-tags: [interop]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, lll, misspell, nolintlint, unconvert, unparam, usestdlibvars]
  settings:
    lll: {line-length: 140}
  exclusions:
    presets: [std-error-handling]
    rules:
      # A test's tables read best with one case on a line.
      - {path: _test\.go, linters: [lll]}
formatters:
  enable: [gofmt]
