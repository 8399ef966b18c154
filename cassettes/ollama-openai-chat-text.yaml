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
    uri: http://127.0.0.1:33977/v1/chat/completions
  response:
    body:
      string: 'data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198050,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"The"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198050,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        capital"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198050,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        of"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198050,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        France"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198050,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        is"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198050,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        Paris"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198050,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"."},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198051,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        Paris"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198051,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        is"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198051,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        a"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198051,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        city"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198051,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        known"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198051,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        for"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198051,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        its"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198051,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        historical"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198051,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        landmarks"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198051,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":","},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198051,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        cultural"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198051,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        significance"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198051,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":","},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198051,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        and"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198051,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        global"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198051,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        influence"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198051,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"."},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198051,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        It"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198052,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        is"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198052,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        also"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198052,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        a"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198052,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        major"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198052,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        center"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198052,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        for"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198052,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        art"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198052,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":","},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198052,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        fashion"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198052,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":","},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198052,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        gastronomy"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198052,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":","},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198052,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        and"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198052,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        culture"},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198052,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"."},"finish_reason":null}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198052,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":""},"finish_reason":"stop"}]}


        data: {"id":"chatcmpl-742","object":"chat.completion.chunk","created":1798198052,"model":"smol","system_fingerprint":"fp_ollama","choices":[],"usage":{"prompt_tokens":16,"completion_tokens":41,"total_tokens":57}}


        data: [DONE]


        '
    headers:
      Content-Type:
      - text/event-stream
      Date:
      - Fri, 25 Dec 2026 11:27:30 GMT
      Transfer-Encoding:
      - chunked
    status:
      code: 200
      message: OK
version: 1
