generatorName: go
packageName: gradpipe
gitHost: example.com
gitUserId: gradpipe
gitRepoId: sdk
# Several enums share values, such as "sum".
enumClassPrefix: true
# A newer service may add fields to its replies.
disallowAdditionalPropertiesIfNotPresent: false
globalProperties:
  apiTests: false
