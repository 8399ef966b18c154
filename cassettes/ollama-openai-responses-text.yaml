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
    uri: http://127.0.0.1:46679/v1/responses
  response:
    body:
      string: 'event: response.created

        data: {"response":{"background":false,"completed_at":null,"created_at":1798715128,"error":null,"frequency_penalty":0,"id":"resp_543189","incomplete_details":null,"instructions":null,"max_output_tokens":60,"max_tool_calls":null,"metadata":{},"model":"smol","object":"response","output":[],"parallel_tool_calls":true,"presence_penalty":0,"previous_response_id":null,"prompt_cache_key":null,"reasoning":null,"safety_identifier":null,"service_tier":"default","status":"in_progress","store":false,"temperature":0,"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"top_logprobs":0,"top_p":1,"truncation":"disabled","usage":null},"sequence_number":0,"type":"response.created"}


        event: response.in_progress

        data: {"response":{"background":false,"completed_at":null,"created_at":1798715128,"error":null,"frequency_penalty":0,"id":"resp_543189","incomplete_details":null,"instructions":null,"max_output_tokens":60,"max_tool_calls":null,"metadata":{},"model":"smol","object":"response","output":[],"parallel_tool_calls":true,"presence_penalty":0,"previous_response_id":null,"prompt_cache_key":null,"reasoning":null,"safety_identifier":null,"service_tier":"default","status":"in_progress","store":false,"temperature":0,"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"top_logprobs":0,"top_p":1,"truncation":"disabled","usage":null},"sequence_number":1,"type":"response.in_progress"}


        event: response.output_item.added

        data: {"item":{"content":[],"id":"msg_249888","role":"assistant","status":"in_progress","type":"message"},"output_index":0,"sequence_number":2,"type":"response.output_item.added"}


        event: response.content_part.added

        data: {"content_index":0,"item_id":"msg_249888","output_index":0,"part":{"annotations":[],"logprobs":[],"text":"","type":"output_text"},"sequence_number":3,"type":"response.content_part.added"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":"The","item_id":"msg_249888","logprobs":[],"output_index":0,"sequence_number":4,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" capital","item_id":"msg_249888","logprobs":[],"output_index":0,"sequence_number":5,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" of","item_id":"msg_249888","logprobs":[],"output_index":0,"sequence_number":6,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" France","item_id":"msg_249888","logprobs":[],"output_index":0,"sequence_number":7,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" is","item_id":"msg_249888","logprobs":[],"output_index":0,"sequence_number":8,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" Paris","item_id":"msg_249888","logprobs":[],"output_index":0,"sequence_number":9,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":".","item_id":"msg_249888","logprobs":[],"output_index":0,"sequence_number":10,"type":"response.output_text.delta"}


        event: response.output_text.done

        data: {"content_index":0,"item_id":"msg_249888","logprobs":[],"output_index":0,"sequence_number":11,"text":"The
        capital of France is Paris.","type":"response.output_text.done"}


        event: response.content_part.done

        data: {"content_index":0,"item_id":"msg_249888","output_index":0,"part":{"annotations":[],"logprobs":[],"text":"The
        capital of France is Paris.","type":"output_text"},"sequence_number":12,"type":"response.content_part.done"}


        event: response.output_item.done

        data: {"item":{"content":[{"annotations":[],"logprobs":[],"text":"The capital
        of France is Paris.","type":"output_text"}],"id":"msg_249888","role":"assistant","status":"completed","type":"message"},"output_index":0,"sequence_number":13,"type":"response.output_item.done"}


        event: response.completed

        data: {"response":{"background":false,"completed_at":1798715129,"created_at":1798715129,"error":null,"frequency_penalty":0,"id":"resp_543189","incomplete_details":null,"instructions":null,"max_output_tokens":60,"max_tool_calls":null,"metadata":{},"model":"smol","object":"response","output":[{"content":[{"annotations":[],"logprobs":[],"text":"The
        capital of France is Paris.","type":"output_text"}],"id":"msg_249888","role":"assistant","status":"completed","type":"message"}],"parallel_tool_calls":true,"presence_penalty":0,"previous_response_id":null,"prompt_cache_key":null,"reasoning":null,"safety_identifier":null,"service_tier":"default","status":"completed","store":false,"temperature":0,"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"top_logprobs":0,"top_p":1,"truncation":"disabled","usage":{"input_tokens":16,"input_tokens_details":{"cached_tokens":0},"output_tokens":8,"output_tokens_details":{"reasoning_tokens":0},"total_tokens":24}},"sequence_number":14,"type":"response.completed"}


        '
    headers:
      Cache-Control:
      - no-cache
      Connection:
      - keep-alive
      Content-Type:
      - text/event-stream
      Date:
      - Thu, 31 Dec 2026 11:05:28 GMT
      Transfer-Encoding:
      - chunked
    status:
      code: 200
      message: OK
version: 1
