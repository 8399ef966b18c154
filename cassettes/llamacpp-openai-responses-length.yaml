interactions:
- request:
    body: '{"model":"smol","stream":true,"store":false,"max_output_tokens":5,"temperature":0,"include":["reasoning.encrypted_content"],"input":[{"type":"message","role":"user","content":[{"type":"input_text","text":"Tell
      a long story."}]}]}'
    headers:
      accept:
      - text/event-stream, application/json
      content-type:
      - application/json
      user-agent:
      - peterlite
    method: POST
    uri: http://127.0.0.1:46143/v1/responses
  response:
    body:
      string: 'event: response.created

        data: {"type":"response.created","response":{"id":"resp_OFUqJsNXMIXRGHzo29iCfRR0HLvctvpM","object":"response","status":"in_progress"}}


        event: response.in_progress

        data: {"type":"response.in_progress","response":{"id":"resp_OFUqJsNXMIXRGHzo29iCfRR0HLvctvpM","object":"response","status":"in_progress"}}


        event: response.output_item.added

        data: {"type":"response.output_item.added","item":{"content":[],"id":"msg_lmzFsryUV8MSDD0HFbPpgBVNfCSkxWUf","role":"assistant","status":"in_progress","type":"message"}}


        event: response.content_part.added

        data: {"type":"response.content_part.added","item_id":"msg_lmzFsryUV8MSDD0HFbPpgBVNfCSkxWUf","part":{"type":"output_text","text":""}}


        event: response.output_text.delta

        data: {"type":"response.output_text.delta","item_id":"msg_lmzFsryUV8MSDD0HFbPpgBVNfCSkxWUf","delta":"I"}


        event: response.output_text.delta

        data: {"type":"response.output_text.delta","item_id":"msg_lmzFsryUV8MSDD0HFbPpgBVNfCSkxWUf","delta":"
        was"}


        event: response.output_text.delta

        data: {"type":"response.output_text.delta","item_id":"msg_lmzFsryUV8MSDD0HFbPpgBVNfCSkxWUf","delta":"
        a"}


        event: response.output_text.delta

        data: {"type":"response.output_text.delta","item_id":"msg_lmzFsryUV8MSDD0HFbPpgBVNfCSkxWUf","delta":"
        young"}


        event: response.output_text.delta

        data: {"type":"response.output_text.delta","item_id":"msg_lmzFsryUV8MSDD0HFbPpgBVNfCSkxWUf","delta":"
        woman"}


        event: response.output_text.done

        data: {"type":"response.output_text.done","item_id":"msg_lmzFsryUV8MSDD0HFbPpgBVNfCSkxWUf","text":"I
        was a young woman"}


        event: response.content_part.done

        data: {"type":"response.content_part.done","item_id":"msg_lmzFsryUV8MSDD0HFbPpgBVNfCSkxWUf","part":{"type":"output_text","annotations":[],"logprobs":[],"text":"I
        was a young woman"}}


        event: response.output_item.done

        data: {"type":"response.output_item.done","item":{"type":"message","status":"completed","id":"msg_lmzFsryUV8MSDD0HFbPpgBVNfCSkxWUf","content":[{"type":"output_text","annotations":[],"logprobs":[],"text":"I
        was a young woman"}],"role":"assistant"}}


        event: response.completed

        data: {"type":"response.completed","response":{"id":"resp_OFUqJsNXMIXRGHzo29iCfRR0HLvctvpM","object":"response","created_at":1798715025,"status":"completed","model":"smol","output":[{"type":"message","status":"completed","id":"msg_lmzFsryUV8MSDD0HFbPpgBVNfCSkxWUf","content":[{"type":"output_text","annotations":[],"logprobs":[],"text":"I
        was a young woman"}],"role":"assistant"}],"usage":{"input_tokens":14,"output_tokens":5,"total_tokens":19,"input_tokens_details":{"cached_tokens":13}}}}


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
