interactions:
- request:
    body: null
    headers:
      accept:
      - text/event-stream, application/json
      content-type:
      - application/json
      user-agent:
      - peterlite
    method: GET
    uri: http://127.0.0.1:46143/v1/models
  response:
    body:
      string: '{"models":[{"name":"smol","model":"smol","modified_at":"","size":"","digest":"","type":"model","description":"","tags":[""],"capabilities":["completion"],"parameters":"","details":{"parent_model":"","format":"gguf","family":"","families":[""],"parameter_size":"","quantization_level":""}}],"object":"list","data":[{"id":"smol","aliases":["smol"],"tags":[],"object":"model","created":1798715460,"owned_by":"llamacpp","meta":{"vocab_type":2,"n_vocab":49152,"n_ctx":4096,"n_ctx_train":8192,"n_embd":960,"n_params":361821120,"size":384618240}}]}'
    headers:
      Access-Control-Allow-Origin:
      - ''
      Content-Length:
      - '541'
      Content-Type:
      - application/json; charset=utf-8
      Keep-Alive:
      - timeout=5, max=100
      Server:
      - llama.cpp
    status:
      code: 200
      message: OK
- request:
    body: '{"model":"smol","stream":true,"stream_options":{"include_usage":true},"messages":[{"role":"user","content":"What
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
      string: 'data: {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"created":1798715460,"id":"chatcmpl-804FsHmTE75SuTib39rlYaPixX4QGMuD","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"The"}}],"created":1798715460,"id":"chatcmpl-804FsHmTE75SuTib39rlYaPixX4QGMuD","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" capital"}}],"created":1798715460,"id":"chatcmpl-804FsHmTE75SuTib39rlYaPixX4QGMuD","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" of"}}],"created":1798715460,"id":"chatcmpl-804FsHmTE75SuTib39rlYaPixX4QGMuD","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" France"}}],"created":1798715460,"id":"chatcmpl-804FsHmTE75SuTib39rlYaPixX4QGMuD","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" is"}}],"created":1798715460,"id":"chatcmpl-804FsHmTE75SuTib39rlYaPixX4QGMuD","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" Paris"}}],"created":1798715460,"id":"chatcmpl-804FsHmTE75SuTib39rlYaPixX4QGMuD","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"."}}],"created":1798715460,"id":"chatcmpl-804FsHmTE75SuTib39rlYaPixX4QGMuD","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":"stop","index":0,"delta":{}}],"created":1798715460,"id":"chatcmpl-804FsHmTE75SuTib39rlYaPixX4QGMuD","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[],"created":1798715460,"id":"chatcmpl-804FsHmTE75SuTib39rlYaPixX4QGMuD","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk","usage":{"completion_tokens":8,"prompt_tokens":16,"total_tokens":24,"prompt_tokens_details":{"cached_tokens":15}},"timings":{"cache_n":15,"prompt_n":1,"prompt_ms":54.903,"prompt_per_token_ms":54.903,"prompt_per_second":18.21394095040344,"predicted_n":8,"predicted_ms":331.894,"predicted_per_token_ms":41.48675,"predicted_per_second":24.104081423587047}}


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
