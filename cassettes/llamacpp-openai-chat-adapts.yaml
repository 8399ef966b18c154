interactions:
- request:
    body: '{"model":"smol","stream":true,"stream_options":{"include_usage":true},"max_tokens":60,"temperature":0,"chat_template_kwargs":{"enable_thinking":true},"messages":[{"role":"user","content":[{"type":"text","text":"What
      is the capital of France?"},{"type":"image_url","image_url":{"url":"data:image/png;base64,bm90IGxvb2tlZCBhdA=="}}]}]}'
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
      string: '{"error":{"code":500,"message":"image input is not supported - hint:
        if this is unexpected, you may need to provide the mmproj","type":"server_error"}}'
    headers:
      Access-Control-Allow-Origin:
      - ''
      Connection:
      - close
      Content-Length:
      - '151'
      Content-Type:
      - application/json; charset=utf-8
      Server:
      - llama.cpp
    status:
      code: 500
      message: Internal Server Error
- request:
    body: '{"model":"smol","stream":true,"stream_options":{"include_usage":true},"max_tokens":60,"temperature":0,"chat_template_kwargs":{"enable_thinking":true},"messages":[{"role":"user","content":"What
      is the capital of France?\n[An image was left out here: this model cannot see
      images.]"}]}'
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
      string: 'data: {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"created":1798715459,"id":"chatcmpl-VyEOHrbyLXPwUa0VrFoloGe2nteR682C","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"The"}}],"created":1798715459,"id":"chatcmpl-VyEOHrbyLXPwUa0VrFoloGe2nteR682C","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" capital"}}],"created":1798715459,"id":"chatcmpl-VyEOHrbyLXPwUa0VrFoloGe2nteR682C","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" of"}}],"created":1798715459,"id":"chatcmpl-VyEOHrbyLXPwUa0VrFoloGe2nteR682C","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" France"}}],"created":1798715459,"id":"chatcmpl-VyEOHrbyLXPwUa0VrFoloGe2nteR682C","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" is"}}],"created":1798715459,"id":"chatcmpl-VyEOHrbyLXPwUa0VrFoloGe2nteR682C","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" Paris"}}],"created":1798715459,"id":"chatcmpl-VyEOHrbyLXPwUa0VrFoloGe2nteR682C","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"."}}],"created":1798715459,"id":"chatcmpl-VyEOHrbyLXPwUa0VrFoloGe2nteR682C","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":"stop","index":0,"delta":{}}],"created":1798715459,"id":"chatcmpl-VyEOHrbyLXPwUa0VrFoloGe2nteR682C","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[],"created":1798715459,"id":"chatcmpl-VyEOHrbyLXPwUa0VrFoloGe2nteR682C","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk","usage":{"completion_tokens":8,"prompt_tokens":31,"total_tokens":39,"prompt_tokens_details":{"cached_tokens":30}},"timings":{"cache_n":30,"prompt_n":1,"prompt_ms":46.779,"prompt_per_token_ms":46.779,"prompt_per_second":21.37711366211334,"predicted_n":8,"predicted_ms":344.605,"predicted_per_token_ms":43.075625,"predicted_per_second":23.214985272993715}}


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
