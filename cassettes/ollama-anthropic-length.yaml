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
    uri: http://127.0.0.1:46679/v1/messages
  response:
    body:
      string: 'event: message_start

        data: {"type":"message_start","message":{"id":"msg_c91bec5f06e9253f933679da","type":"message","role":"assistant","model":"smol","content":[],"usage":{"input_tokens":5,"output_tokens":0}}}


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

        data: {"type":"message_delta","delta":{"stop_reason":"max_tokens"},"usage":{"input_tokens":14,"output_tokens":5}}


        event: message_stop

        data: {"type":"message_stop"}


        '
    headers:
      Cache-Control:
      - no-cache
      Connection:
      - keep-alive
      Content-Type:
      - text/event-stream
      Date:
      - Thu, 31 Dec 2026 11:06:13 GMT
      Transfer-Encoding:
      - chunked
    status:
      code: 200
      message: OK
version: 1
