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
    uri: http://127.0.0.1:33977/v1/responses
  response:
    body:
      string: 'event: response.created

        data: {"response":{"background":false,"completed_at":null,"created_at":1798198077,"error":null,"frequency_penalty":0,"id":"resp_490036","incomplete_details":null,"instructions":null,"max_output_tokens":60,"max_tool_calls":null,"metadata":{},"model":"smol","object":"response","output":[],"parallel_tool_calls":true,"presence_penalty":0,"previous_response_id":null,"prompt_cache_key":null,"reasoning":null,"safety_identifier":null,"service_tier":"default","status":"in_progress","store":false,"temperature":0,"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"top_logprobs":0,"top_p":1,"truncation":"disabled","usage":null},"sequence_number":0,"type":"response.created"}


        event: response.in_progress

        data: {"response":{"background":false,"completed_at":null,"created_at":1798198077,"error":null,"frequency_penalty":0,"id":"resp_490036","incomplete_details":null,"instructions":null,"max_output_tokens":60,"max_tool_calls":null,"metadata":{},"model":"smol","object":"response","output":[],"parallel_tool_calls":true,"presence_penalty":0,"previous_response_id":null,"prompt_cache_key":null,"reasoning":null,"safety_identifier":null,"service_tier":"default","status":"in_progress","store":false,"temperature":0,"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"top_logprobs":0,"top_p":1,"truncation":"disabled","usage":null},"sequence_number":1,"type":"response.in_progress"}


        event: response.output_item.added

        data: {"item":{"content":[],"id":"msg_787633","role":"assistant","status":"in_progress","type":"message"},"output_index":0,"sequence_number":2,"type":"response.output_item.added"}


        event: response.content_part.added

        data: {"content_index":0,"item_id":"msg_787633","output_index":0,"part":{"annotations":[],"logprobs":[],"text":"","type":"output_text"},"sequence_number":3,"type":"response.content_part.added"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":"The","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":4,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" capital","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":5,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" of","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":6,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" France","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":7,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" is","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":8,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" Paris","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":9,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":".","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":10,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" Paris","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":11,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" is","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":12,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" a","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":13,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" city","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":14,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" known","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":15,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" for","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":16,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" its","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":17,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" historical","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":18,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" landmarks","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":19,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":",","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":20,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" cultural","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":21,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" significance","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":22,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":",","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":23,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" and","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":24,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" global","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":25,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" influence","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":26,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":".","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":27,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" It","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":28,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" is","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":29,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" also","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":30,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" a","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":31,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" major","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":32,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" center","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":33,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" for","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":34,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" art","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":35,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":",","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":36,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" fashion","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":37,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":",","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":38,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" gastronomy","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":39,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":",","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":40,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" and","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":41,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":" culture","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":42,"type":"response.output_text.delta"}


        event: response.output_text.delta

        data: {"content_index":0,"delta":".","item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":43,"type":"response.output_text.delta"}


        event: response.output_text.done

        data: {"content_index":0,"item_id":"msg_787633","logprobs":[],"output_index":0,"sequence_number":44,"text":"The
        capital of France is Paris. Paris is a city known for its historical landmarks,
        cultural significance, and global influence. It is also a major center for
        art, fashion, gastronomy, and culture.","type":"response.output_text.done"}


        event: response.content_part.done

        data: {"content_index":0,"item_id":"msg_787633","output_index":0,"part":{"annotations":[],"logprobs":[],"text":"The
        capital of France is Paris. Paris is a city known for its historical landmarks,
        cultural significance, and global influence. It is also a major center for
        art, fashion, gastronomy, and culture.","type":"output_text"},"sequence_number":45,"type":"response.content_part.done"}


        event: response.output_item.done

        data: {"item":{"content":[{"annotations":[],"logprobs":[],"text":"The capital
        of France is Paris. Paris is a city known for its historical landmarks, cultural
        significance, and global influence. It is also a major center for art, fashion,
        gastronomy, and culture.","type":"output_text"}],"id":"msg_787633","role":"assistant","status":"completed","type":"message"},"output_index":0,"sequence_number":46,"type":"response.output_item.done"}


        event: response.completed

        data: {"response":{"background":false,"completed_at":1798198079,"created_at":1798198079,"error":null,"frequency_penalty":0,"id":"resp_490036","incomplete_details":null,"instructions":null,"max_output_tokens":60,"max_tool_calls":null,"metadata":{},"model":"smol","object":"response","output":[{"content":[{"annotations":[],"logprobs":[],"text":"The
        capital of France is Paris. Paris is a city known for its historical landmarks,
        cultural significance, and global influence. It is also a major center for
        art, fashion, gastronomy, and culture.","type":"output_text"}],"id":"msg_787633","role":"assistant","status":"completed","type":"message"}],"parallel_tool_calls":true,"presence_penalty":0,"previous_response_id":null,"prompt_cache_key":null,"reasoning":null,"safety_identifier":null,"service_tier":"default","status":"completed","store":false,"temperature":0,"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"top_logprobs":0,"top_p":1,"truncation":"disabled","usage":{"input_tokens":16,"input_tokens_details":{"cached_tokens":0},"output_tokens":41,"output_tokens_details":{"reasoning_tokens":0},"total_tokens":57}},"sequence_number":47,"type":"response.completed"}


        '
    headers:
      Cache-Control:
      - no-cache
      Connection:
      - keep-alive
      Content-Type:
      - text/event-stream
      Date:
      - Fri, 25 Dec 2026 11:27:57 GMT
      Transfer-Encoding:
      - chunked
    status:
      code: 200
      message: OK
version: 1
