openapi: 3.1.0
info:
  title: A service behind planlimit, with a path for each format
  version: "1"
paths:
  /default:
    post:
      responses:
        "200": {$ref: "../../docs/openapi.yaml#/components/responses/Admitted"}
        4XX: {$ref: "../../docs/openapi.yaml#/components/responses/Refusal"}
        5XX: {$ref: "../../docs/openapi.yaml#/components/responses/Refusal"}
  /problem:
    post:
      responses:
        "200": {$ref: "../../docs/openapi.yaml#/components/responses/Admitted"}
        4XX: {$ref: "../../docs/openapi.yaml#/components/responses/ProblemRefusal"}
        5XX: {$ref: "../../docs/openapi.yaml#/components/responses/ProblemRefusal"}
  /expand:
    post:
      responses:
        "200": {$ref: "../../docs/openapi.yaml#/components/responses/Admitted"}
        4XX: {$ref: "../../docs/openapi.yaml#/components/responses/ExpandRefusal"}
        5XX: {$ref: "../../docs/openapi.yaml#/components/responses/ExpandRefusal"}
  /tokens:
    post:
      responses:
        "200":
          description: A response with the headers of a meter.
          headers:
            X-RateLimit-Limit-Input-Tokens: {$ref: "../../docs/openapi.yaml#/components/headers/MeterLimit"}
            X-RateLimit-Remaining-Input-Tokens: {$ref: "../../docs/openapi.yaml#/components/headers/MeterRemaining"}
            X-RateLimit-Reset-Input-Tokens: {$ref: "../../docs/openapi.yaml#/components/headers/MeterReset"}
            X-RateLimit-Remaining-Grants-Input-Tokens: {$ref: "../../docs/openapi.yaml#/components/headers/MeterRemainingGrants"}
