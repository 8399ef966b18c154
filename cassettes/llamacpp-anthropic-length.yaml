interactions:
- request:
    body: '{"model":"smol","stream":true,"max_tokens":5,"temperature":0,"messages":[{"role":"user","content":[{"type":"text","text":"Tell
      a long story."}]}]}'
    headers:
      accept:
      - text/event-stream, application/json
      anthropic-version:
      - '2023-06-01'
      content-type:
      - application/json
      user-agent:
      - peterlite
    method: POST
    uri: http://127.0.0.1:46143/v1/messages
  response:
    body:
      string: 'event: message_start

        data: {"type":"message_start","message":{"id":"chatcmpl-dEQJk7K3wEKJyLz8AcR77VKY7ZYdOGzQ","type":"message","role":"assistant","content":[],"model":"smol","stop_reason":null,"stop_sequence":null,"usage":{"cache_read_input_tokens":13,"input_tokens":1,"output_tokens":0}}}


        event: content_block_start

        data: {"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"I"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        was"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        a"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        young"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        woman"}}


        event: content_block_stop

        data: {"type":"content_block_stop","index":0}


        event: message_delta

        data: {"type":"message_delta","delta":{"stop_reason":"max_tokens","stop_sequence":null},"usage":{"output_tokens":5}}


        event: message_stop

        data: {"type":"message_stop"}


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
