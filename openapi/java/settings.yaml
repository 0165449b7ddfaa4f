generatorName: java
library: native
artifactId: gradpipe-sdk
groupId: gradpipe
invokerPackage: gradpipe.sdk
apiPackage: gradpipe.sdk.api
modelPackage: gradpipe.sdk.model
hideGenerationTimestamp: true
openApiNullable: false
# An unset list must not be sent as [], which for a shape means a scalar.
containerDefaultToNull: true
# A newer service may add fields to its replies.
disallowAdditionalPropertiesIfNotPresent: false
