interactions:
- request:
    body: '{"model":"smol","stream":true,"stream_options":{"include_usage":true},"max_tokens":5,"temperature":0,"messages":[{"role":"user","content":"Tell
      a long story."}]}'
    headers:
      accept:
      - text/event-stream, application/json
      content-type:
      - application/json
      user-agent:
      - peterlite
    method: POST
    uri: http://127.0.0.1:46143/v1/chat/completions
  response:
    body:
      string: 'data: {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"created":1798714985,"id":"chatcmpl-5aE2iln8CobD2knRqQ8LeCRhSNkiB8Ix","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"I"}}],"created":1798714985,"id":"chatcmpl-5aE2iln8CobD2knRqQ8LeCRhSNkiB8Ix","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" was"}}],"created":1798714985,"id":"chatcmpl-5aE2iln8CobD2knRqQ8LeCRhSNkiB8Ix","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" a"}}],"created":1798714985,"id":"chatcmpl-5aE2iln8CobD2knRqQ8LeCRhSNkiB8Ix","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" young"}}],"created":1798714985,"id":"chatcmpl-5aE2iln8CobD2knRqQ8LeCRhSNkiB8Ix","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" woman"}}],"created":1798714985,"id":"chatcmpl-5aE2iln8CobD2knRqQ8LeCRhSNkiB8Ix","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":"length","index":0,"delta":{}}],"created":1798714985,"id":"chatcmpl-5aE2iln8CobD2knRqQ8LeCRhSNkiB8Ix","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[],"created":1798714985,"id":"chatcmpl-5aE2iln8CobD2knRqQ8LeCRhSNkiB8Ix","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk","usage":{"completion_tokens":5,"prompt_tokens":14,"total_tokens":19,"prompt_tokens_details":{"cached_tokens":13}},"timings":{"cache_n":13,"prompt_n":1,"prompt_ms":92.371,"prompt_per_token_ms":92.371,"prompt_per_second":10.825908564376267,"predicted_n":5,"predicted_ms":314.709,"predicted_per_token_ms":62.9418,"predicted_per_second":15.887693075190096}}


        data: [DONE]


        '
    headers:
      Access-Control-Allow-Origin:
      - ''
      Content-Type:
      - text/event-stream
      Keep-Alive:
      - timeout=5, max=100
      Server:
      - llama.cpp
      Transfer-Encoding:
      - chunked
    status:
      code: 200
      message: OK
version: 1
