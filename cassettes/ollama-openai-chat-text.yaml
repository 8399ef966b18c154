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
    uri: http://127.0.0.1:46679/v1/chat/completions
  response:
    body:
      string: 'data: {"id":"chatcmpl-296","object":"chat.completion.chunk","created":1798715093,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"The"},"finish_reason":null}]}


        data: {"id":"chatcmpl-296","object":"chat.completion.chunk","created":1798715093,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        capital"},"finish_reason":null}]}


        data: {"id":"chatcmpl-296","object":"chat.completion.chunk","created":1798715094,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        of"},"finish_reason":null}]}


        data: {"id":"chatcmpl-296","object":"chat.completion.chunk","created":1798715094,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        France"},"finish_reason":null}]}


        data: {"id":"chatcmpl-296","object":"chat.completion.chunk","created":1798715094,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        is"},"finish_reason":null}]}


        data: {"id":"chatcmpl-296","object":"chat.completion.chunk","created":1798715096,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        Paris"},"finish_reason":null}]}


        data: {"id":"chatcmpl-296","object":"chat.completion.chunk","created":1798715096,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"."},"finish_reason":null}]}


        data: {"id":"chatcmpl-296","object":"chat.completion.chunk","created":1798715096,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":""},"finish_reason":"stop"}]}


        data: {"id":"chatcmpl-296","object":"chat.completion.chunk","created":1798715096,"model":"smol","system_fingerprint":"fp_ollama","choices":[],"usage":{"prompt_tokens":16,"completion_tokens":8,"total_tokens":24}}


        data: [DONE]


        '
    headers:
      Content-Type:
      - text/event-stream
      Date:
      - Thu, 31 Dec 2026 11:04:53 GMT
      Transfer-Encoding:
      - chunked
    status:
      code: 200
      message: OK
version: 1
