interactions:
- request:
    body: '{"model":"smol","stream":true,"store":false,"max_output_tokens":60,"temperature":0,"include":["reasoning.encrypted_content"],"input":[{"type":"message","role":"user","content":[{"type":"input_text","text":"What
      is the capital of France?"}]}]}'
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

        data: {"type":"response.created","response":{"id":"resp_MOn5drqBhas4yzSWHqrSfj0nnPKcZVed","object":"response","status":"in_progress"}}


        event: response.in_progress

        data: {"type":"response.in_progress","response":{"id":"resp_MOn5drqBhas4yzSWHqrSfj0nnPKcZVed","object":"response","status":"in_progress"}}


        event: response.output_item.added

        data: {"type":"response.output_item.added","item":{"content":[],"id":"msg_k6OLBHmGq9UqK8RpumhTPhIdHBgTcfNI","role":"assistant","status":"in_progress","type":"message"}}


        event: response.content_part.added

        data: {"type":"response.content_part.added","item_id":"msg_k6OLBHmGq9UqK8RpumhTPhIdHBgTcfNI","part":{"type":"output_text","text":""}}


        event: response.output_text.delta

        data: {"type":"response.output_text.delta","item_id":"msg_k6OLBHmGq9UqK8RpumhTPhIdHBgTcfNI","delta":"The"}


        event: response.output_text.delta

        data: {"type":"response.output_text.delta","item_id":"msg_k6OLBHmGq9UqK8RpumhTPhIdHBgTcfNI","delta":"
        capital"}


        event: response.output_text.delta

        data: {"type":"response.output_text.delta","item_id":"msg_k6OLBHmGq9UqK8RpumhTPhIdHBgTcfNI","delta":"
        of"}


        event: response.output_text.delta

        data: {"type":"response.output_text.delta","item_id":"msg_k6OLBHmGq9UqK8RpumhTPhIdHBgTcfNI","delta":"
        France"}


        event: response.output_text.delta

        data: {"type":"response.output_text.delta","item_id":"msg_k6OLBHmGq9UqK8RpumhTPhIdHBgTcfNI","delta":"
        is"}


        event: response.output_text.delta

        data: {"type":"response.output_text.delta","item_id":"msg_k6OLBHmGq9UqK8RpumhTPhIdHBgTcfNI","delta":"
        Paris"}


        event: response.output_text.delta

        data: {"type":"response.output_text.delta","item_id":"msg_k6OLBHmGq9UqK8RpumhTPhIdHBgTcfNI","delta":"."}


        event: response.output_text.done

        data: {"type":"response.output_text.done","item_id":"msg_k6OLBHmGq9UqK8RpumhTPhIdHBgTcfNI","text":"The
        capital of France is Paris."}


        event: response.content_part.done

        data: {"type":"response.content_part.done","item_id":"msg_k6OLBHmGq9UqK8RpumhTPhIdHBgTcfNI","part":{"type":"output_text","annotations":[],"logprobs":[],"text":"The
        capital of France is Paris."}}


        event: response.output_item.done

        data: {"type":"response.output_item.done","item":{"type":"message","status":"completed","id":"msg_k6OLBHmGq9UqK8RpumhTPhIdHBgTcfNI","content":[{"type":"output_text","annotations":[],"logprobs":[],"text":"The
        capital of France is Paris."}],"role":"assistant"}}


        event: response.completed

        data: {"type":"response.completed","response":{"id":"resp_MOn5drqBhas4yzSWHqrSfj0nnPKcZVed","object":"response","created_at":1798715024,"status":"completed","model":"smol","output":[{"type":"message","status":"completed","id":"msg_k6OLBHmGq9UqK8RpumhTPhIdHBgTcfNI","content":[{"type":"output_text","annotations":[],"logprobs":[],"text":"The
        capital of France is Paris."}],"role":"assistant"}],"usage":{"input_tokens":16,"output_tokens":8,"total_tokens":24,"input_tokens_details":{"cached_tokens":15}}}}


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
