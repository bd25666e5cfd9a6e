openapi: 3.1.0
info:
  title: planlimit's headers and refusals
  version: "1"
  description: |
    Components for the description of a service behind planlimit. Copy this file beside
    yours, and refer to the refusal in your format:

        responses:
          "200": {$ref: "openapi.yaml#/components/responses/Admitted"}
          4XX: {$ref: "openapi.yaml#/components/responses/Refusal"}
          5XX: {$ref: "openapi.yaml#/components/responses/Refusal"}

    A response of your own can refer to the headers one by one. Those of a meter bear its
    name, with dashes for underscores, so list them yourself:

        X-RateLimit-Remaining-Input-Tokens: {$ref: "openapi.yaml#/components/headers/MeterRemaining"}

    Headers for limits that a plan does not have are left out.

components:
  headers:
    Limit:
      description: >-
        The size of the limit on calls that is nearest to refusing. On a refusal it is the limit
        that refused, in that limit's unit.
      schema: {type: integer, format: int64, minimum: 0}
    Remaining:
      description: What is left of that limit, after this call.
      schema: {type: integer, format: int64, minimum: 0}
    Reset:
      description: >-
        When that limit next gives something back or, on a refusal, when this call would fit, in
        Unix seconds.
      schema: {type: integer, format: int64, minimum: 0}
    LimitDay:
      description: The daily quota.
      schema: {type: integer, format: int64, minimum: 0}
    RemainingDay:
      description: What is left of the daily quota.
      schema: {type: integer, format: int64, minimum: 0}
    LimitMonth:
      description: The monthly quota, grants included.
      schema: {type: integer, format: int64, minimum: 0}
    RemainingMonth:
      description: What is left of the monthly quota before overage.
      schema: {type: integer, format: int64, minimum: 0}
    RemainingGrants:
      description: What is left of prepaid credit and other grants of calls.
      schema: {type: integer, format: int64, minimum: 0}
    LimitConcurrent:
      description: How many requests may run at once.
      schema: {type: integer, format: int64, minimum: 0}
    RemainingConcurrent:
      description: How many more may start.
      schema: {type: integer, format: int64, minimum: 0}
    Warning:
      description: Sent once a quota is nearly used up, by default from 80%.
      schema: {type: boolean, const: true}
    MeterLimit:
      description: >-
        X-RateLimit-Limit-METER: the size of the meter's limit that is nearest to refusing.
      schema: {type: integer, format: int64, minimum: 0}
    MeterRemaining:
      description: >-
        X-RateLimit-Remaining-METER: what is left of it, less what running requests have reserved.
      schema: {type: integer, format: int64, minimum: 0}
    MeterReset:
      description: >-
        X-RateLimit-Reset-METER: when it next gives something back, in Unix seconds.
      schema: {type: integer, format: int64, minimum: 0}
    MeterRemainingGrants:
      description: >-
        X-RateLimit-Remaining-Grants-METER: what is left of the meter's grants.
      schema: {type: integer, format: int64, minimum: 0}
    RateLimitPolicy:
      description: >-
        Each limit that can refuse, if the IETF fields are on: its size (q), its window in seconds
        (w) and, unless it counts calls, its unit (qu).
      schema:
        type: string
        pattern: '^("[\w.-]+";q=\d+(;w=\d+)?(;qu="[\w.-]+")?(, |$))+$'
        examples: ['"second";q=10;w=1, "concurrent";q=8;qu="concurrent-requests"']
    RateLimit:
      description: >-
        The state of those limits or, on a refusal, of those that refused: what is left (a and r),
        and the seconds until more is (w and t).
      schema:
        type: string
        pattern: '^("[\w.-]+";a=\d+;w=\d+;r=\d+;t=\d+(, |$))+$'
        examples: ['"second";a=9;w=1;r=9;t=1']
    RetryAfter:
      description: >-
        The seconds to wait. It is left out if waiting cannot help, and on a 429 is at most
        2,000,000.
      schema: {type: integer, format: int64, minimum: 1}
    RequestId:
      description: The id to quote to support.
      required: true
      schema: {type: string, minLength: 1, maxLength: 128}
    CacheControl:
      description: A refusal is never cached.
      required: true
      schema: {type: string, const: no-store}
    Authenticate:
      description: Sent with a 401.
      schema: {type: string, pattern: '^Bearer realm="api"'}

  responses:
    Admitted:
      description: The call was served.
      headers:
        X-RateLimit-Limit: {$ref: "#/components/headers/Limit"}
        X-RateLimit-Remaining: {$ref: "#/components/headers/Remaining"}
        X-RateLimit-Reset: {$ref: "#/components/headers/Reset"}
        X-RateLimit-Limit-Day: {$ref: "#/components/headers/LimitDay"}
        X-RateLimit-Remaining-Day: {$ref: "#/components/headers/RemainingDay"}
        X-RateLimit-Limit-Month: {$ref: "#/components/headers/LimitMonth"}
        X-RateLimit-Remaining-Month: {$ref: "#/components/headers/RemainingMonth"}
        X-RateLimit-Remaining-Grants: {$ref: "#/components/headers/RemainingGrants"}
        X-RateLimit-Limit-Concurrent: {$ref: "#/components/headers/LimitConcurrent"}
        X-RateLimit-Remaining-Concurrent: {$ref: "#/components/headers/RemainingConcurrent"}
        X-RateLimit-Warning: {$ref: "#/components/headers/Warning"}
        RateLimit-Policy: {$ref: "#/components/headers/RateLimitPolicy"}
        RateLimit: {$ref: "#/components/headers/RateLimit"}
    Refusal:
      description: The call was not carried out. This is the default format.
      headers: &refusalHeaders
        X-RateLimit-Limit: {$ref: "#/components/headers/Limit"}
        X-RateLimit-Remaining: {$ref: "#/components/headers/Remaining"}
        X-RateLimit-Reset: {$ref: "#/components/headers/Reset"}
        X-RateLimit-Limit-Day: {$ref: "#/components/headers/LimitDay"}
        X-RateLimit-Remaining-Day: {$ref: "#/components/headers/RemainingDay"}
        X-RateLimit-Limit-Month: {$ref: "#/components/headers/LimitMonth"}
        X-RateLimit-Remaining-Month: {$ref: "#/components/headers/RemainingMonth"}
        X-RateLimit-Remaining-Grants: {$ref: "#/components/headers/RemainingGrants"}
        X-RateLimit-Limit-Concurrent: {$ref: "#/components/headers/LimitConcurrent"}
        X-RateLimit-Remaining-Concurrent: {$ref: "#/components/headers/RemainingConcurrent"}
        X-RateLimit-Warning: {$ref: "#/components/headers/Warning"}
        RateLimit-Policy: {$ref: "#/components/headers/RateLimitPolicy"}
        RateLimit: {$ref: "#/components/headers/RateLimit"}
        Retry-After: {$ref: "#/components/headers/RetryAfter"}
        X-Request-Id: {$ref: "#/components/headers/RequestId"}
        Cache-Control: {$ref: "#/components/headers/CacheControl"}
        WWW-Authenticate: {$ref: "#/components/headers/Authenticate"}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Refusal"}
    ProblemRefusal:
      description: The call was not carried out. This is ProblemFormat (RFC 9457).
      headers: *refusalHeaders
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/ProblemRefusal"}
    ExpandRefusal:
      description: The call was not carried out. This is ExpandFormat, in which every limit gives a 429.
      headers: *refusalHeaders
      content:
        application/json:
          schema: {$ref: "#/components/schemas/ExpandRefusal"}

  schemas:
    Code:
      description: |
        Why the call was refused. A service may add codes, as for a suspended account.

        | status | code | cause |
        | --- | --- | --- |
        | 429 | RATE_LIMIT_EXCEEDED | too much in a window, or running requests have reserved what is left |
        | 429 | CONCURRENCY_LIMIT_EXCEEDED | too many requests at once |
        | 429 | DAILY_LIMIT_EXCEEDED | the daily quota is used up |
        | 403 | QUOTA_EXCEEDED | the monthly quota, its cap on overage, or credit is used up |
        | 403 | NOT_ALLOWED_BY_PLAN | the call asks for more than the plan ever allows |
        | 401 | MISSING_API_KEY | there is no key |
        | 401 | INVALID_API_KEY | the key is not valid |
        | 413 | BATCH_TOO_LARGE | too many records, or too large a body |
        | 400 | INVALID_BATCH | the records could not be counted |
        | 400 | INVALID_REQUEST | the request does not say what it uses |
        | 503 | SERVICE_UNAVAILABLE | a passing fault in the service |
        | 500 | INTERNAL_ERROR | a fault in the service |
      type: string
      minLength: 1
      examples: [RATE_LIMIT_EXCEEDED]
    Status:
      description: The response's status.
      type: integer
      minimum: 400
      maximum: 599
    RetryAfter:
      description: The same as Retry-After, and left out with it.
      type: integer
      format: int64
      minimum: 1
    RequestId:
      description: The same as X-Request-Id.
      type: string
      minLength: 1
      maxLength: 128

    Refusal:
      type: object
      required: [status, code, message, http_status, request_id]
      additionalProperties: false
      properties:
        status: {type: string, const: error}
        code: {$ref: "#/components/schemas/Code"}
        message: {type: string, description: For people. It names the meter and scope of a limit that has them.}
        http_status: {$ref: "#/components/schemas/Status"}
        retry_after: {$ref: "#/components/schemas/RetryAfter"}
        request_id: {$ref: "#/components/schemas/RequestId"}
      examples:
        - status: error
          code: RATE_LIMIT_EXCEEDED
          message: Too many requests. Please slow down.
          http_status: 429
          retry_after: 2
          request_id: req_1a2b3c4d5e6f

    ProblemRefusal:
      type: object
      required: [type, title, status, detail, code, request_id]
      additionalProperties: false
      properties:
        type:
          description: A refusal by a limit is quota-exceeded.
          type: string
          enum: ["https://iana.org/assignments/http-problem-types#quota-exceeded", "about:blank"]
        title: {type: string}
        status: {$ref: "#/components/schemas/Status"}
        detail: {type: string}
        code: {$ref: "#/components/schemas/Code"}
        violated-policies:
          description: The names of the limits that refused.
          type: array
          minItems: 1
          items: {type: string}
        retry_after: {$ref: "#/components/schemas/RetryAfter"}
        request_id: {$ref: "#/components/schemas/RequestId"}

    ExpandRefusal:
      type: object
      required: [_tag]
      additionalProperties: false
      properties:
        _tag:
          description: >-
            TooManyRequests (429), AuthFailed (401), PayloadTooLarge (413), ServiceUnavailable (503),
            InternalError (500), or another status's name without spaces, such as BadRequest.
          type: string
          examples: [TooManyRequests]
        reason: {type: string, const: InvalidApiKey, description: Sent with AuthFailed.}
        message: {type: string, description: Sent with a tag that is the name of a status.}
