interactions:
- request:
    body: '{"model":"smol","stream":true,"stream_options":{"include_usage":true},"max_tokens":60,"temperature":0,"messages":[{"role":"user","content":"What
      is the capital of France?"}]}'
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
      string: 'data: {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"created":1798714983,"id":"chatcmpl-0bhYSs470DtxVhNTBllugldbfZDi0LG2","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"The"}}],"created":1798714983,"id":"chatcmpl-0bhYSs470DtxVhNTBllugldbfZDi0LG2","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" capital"}}],"created":1798714983,"id":"chatcmpl-0bhYSs470DtxVhNTBllugldbfZDi0LG2","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" of"}}],"created":1798714983,"id":"chatcmpl-0bhYSs470DtxVhNTBllugldbfZDi0LG2","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" France"}}],"created":1798714983,"id":"chatcmpl-0bhYSs470DtxVhNTBllugldbfZDi0LG2","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" is"}}],"created":1798714983,"id":"chatcmpl-0bhYSs470DtxVhNTBllugldbfZDi0LG2","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" Paris"}}],"created":1798714983,"id":"chatcmpl-0bhYSs470DtxVhNTBllugldbfZDi0LG2","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"."}}],"created":1798714983,"id":"chatcmpl-0bhYSs470DtxVhNTBllugldbfZDi0LG2","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":"stop","index":0,"delta":{}}],"created":1798714984,"id":"chatcmpl-0bhYSs470DtxVhNTBllugldbfZDi0LG2","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[],"created":1798714984,"id":"chatcmpl-0bhYSs470DtxVhNTBllugldbfZDi0LG2","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk","usage":{"completion_tokens":8,"prompt_tokens":16,"total_tokens":24,"prompt_tokens_details":{"cached_tokens":15}},"timings":{"cache_n":15,"prompt_n":1,"prompt_ms":130.351,"prompt_per_token_ms":130.351,"prompt_per_second":7.671594387461546,"predicted_n":8,"predicted_ms":730.53,"predicted_per_token_ms":91.31625,"predicted_per_second":10.950953417381902}}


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
