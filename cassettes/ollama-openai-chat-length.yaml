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
    uri: http://127.0.0.1:46679/v1/chat/completions
  response:
    body:
      string: 'data: {"id":"chatcmpl-57","object":"chat.completion.chunk","created":1798715097,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"I"},"finish_reason":null}]}


        data: {"id":"chatcmpl-57","object":"chat.completion.chunk","created":1798715098,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        was"},"finish_reason":null}]}


        data: {"id":"chatcmpl-57","object":"chat.completion.chunk","created":1798715098,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        a"},"finish_reason":null}]}


        data: {"id":"chatcmpl-57","object":"chat.completion.chunk","created":1798715098,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        young"},"finish_reason":null}]}


        data: {"id":"chatcmpl-57","object":"chat.completion.chunk","created":1798715098,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        woman"},"finish_reason":null}]}


        data: {"id":"chatcmpl-57","object":"chat.completion.chunk","created":1798715098,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":""},"finish_reason":"length"}]}


        data: {"id":"chatcmpl-57","object":"chat.completion.chunk","created":1798715098,"model":"smol","system_fingerprint":"fp_ollama","choices":[],"usage":{"prompt_tokens":14,"completion_tokens":5,"total_tokens":19}}


        data: [DONE]


        '
    headers:
      Content-Type:
      - text/event-stream
      Date:
      - Thu, 31 Dec 2026 11:04:57 GMT
      Transfer-Encoding:
      - chunked
    status:
      code: 200
      message: OK
version: 1
