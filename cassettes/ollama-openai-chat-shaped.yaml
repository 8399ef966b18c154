interactions:
- request:
    body: '{"model":"smol","stream":true,"stream_options":{"include_usage":true},"max_tokens":60,"temperature":0,"logprobs":true,"top_logprobs":3,"response_format":{"type":"json_schema","json_schema":{"name":"answer","schema":{"type":"object","properties":{"city":{"type":"string","enum":["Rome","Paris"]}},"required":["city"],"additionalProperties":false},"strict":true}},"messages":[{"role":"user","content":"What
      is the capital of France? Answer in JSON."}]}'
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
      string: 'data: {"id":"chatcmpl-847","object":"chat.completion.chunk","created":1798198185,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"{"},"finish_reason":null,"logprobs":{"content":[{"token":"{","logprob":-0.14847831428050995,"bytes":[123],"top_logprobs":[{"token":"{","logprob":-0.14847831428050995,"bytes":[123]},{"token":"\"","logprob":-3.2563884258270264,"bytes":[34]},{"token":"```","logprob":-3.453778028488159,"bytes":[96,96,96]}]}]}}]}


        data: {"id":"chatcmpl-847","object":"chat.completion.chunk","created":1798198185,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"\n
        "},"finish_reason":null,"logprobs":{"content":[{"token":"\n ","logprob":-0.5467002987861633,"bytes":[10,32],"top_logprobs":[{"token":"\n
        ","logprob":-0.5467002987861633,"bytes":[10,32]},{"token":"\n   ","logprob":-1.228468656539917,"bytes":[10,32,32,32]},{"token":"\n","logprob":-2.316256284713745,"bytes":[10]}]}]}}]}


        data: {"id":"chatcmpl-847","object":"chat.completion.chunk","created":1798198185,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        \""},"finish_reason":null,"logprobs":{"content":[{"token":" \"","logprob":-0.018209906294941902,"bytes":[32,34],"top_logprobs":[{"token":"
        \"","logprob":-0.018209906294941902,"bytes":[32,34]},{"token":" \"_","logprob":-4.275806903839111,"bytes":[32,34,95]},{"token":"
        \"$","logprob":-5.973846912384033,"bytes":[32,34,36]}]}]}}]}


        data: {"id":"chatcmpl-847","object":"chat.completion.chunk","created":1798198185,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"city"},"finish_reason":null,"logprobs":{"content":[{"token":"city","logprob":-1.7360608577728271,"bytes":[99,105,116,121],"top_logprobs":[{"token":"country","logprob":-1.361321210861206,"bytes":[99,111,117,110,116,114,121]},{"token":"city","logprob":-1.7360608577728271,"bytes":[99,105,116,121]},{"token":"capital","logprob":-2.06294322013855,"bytes":[99,97,112,105,116,97,108]}]}]}}]}


        data: {"id":"chatcmpl-847","object":"chat.completion.chunk","created":1798198185,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"\":"},"finish_reason":null,"logprobs":{"content":[{"token":"\":","logprob":-0.012305712327361107,"bytes":[34,58],"top_logprobs":[{"token":"\":","logprob":-0.012305712327361107,"bytes":[34,58]},{"token":"_","logprob":-4.783578395843506,"bytes":[95]},{"token":"Name","logprob":-6.485747814178467,"bytes":[78,97,109,101]}]}]}}]}


        data: {"id":"chatcmpl-847","object":"chat.completion.chunk","created":1798198185,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        \""},"finish_reason":null,"logprobs":{"content":[{"token":" \"","logprob":-0.05734734609723091,"bytes":[32,34],"top_logprobs":[{"token":"
        \"","logprob":-0.05734734609723091,"bytes":[32,34]},{"token":" {","logprob":-3.0563745498657227,"bytes":[32,123]},{"token":"
        [\"","logprob":-5.089045524597168,"bytes":[32,91,34]}]}]}}]}


        data: {"id":"chatcmpl-847","object":"chat.completion.chunk","created":1798198185,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"Paris"},"finish_reason":null,"logprobs":{"content":[{"token":"Paris","logprob":-0.007411021273583174,"bytes":[80,97,114,105,115],"top_logprobs":[{"token":"Paris","logprob":-0.007411021273583174,"bytes":[80,97,114,105,115]},{"token":"par","logprob":-5.73629093170166,"bytes":[112,97,114]},{"token":"
        Paris","logprob":-6.869673728942871,"bytes":[32,80,97,114,105,115]}]}]}}]}


        data: {"id":"chatcmpl-847","object":"chat.completion.chunk","created":1798198185,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"\""},"finish_reason":null,"logprobs":{"content":[{"token":"\"","logprob":-2.2214739322662354,"bytes":[34],"top_logprobs":[{"token":"\",","logprob":-0.11527083069086075,"bytes":[34,44]},{"token":"\"","logprob":-2.2214739322662354,"bytes":[34]},{"token":",\"","logprob":-8.385478973388672,"bytes":[44,34]}]}]}}]}


        data: {"id":"chatcmpl-847","object":"chat.completion.chunk","created":1798198185,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"\n"},"finish_reason":null,"logprobs":{"content":[{"token":"\n","logprob":-0.005756676662713289,"bytes":[10],"top_logprobs":[{"token":"\n","logprob":-0.005756676662713289,"bytes":[10]},{"token":"
        ","logprob":-5.691532611846924,"bytes":[32]},{"token":"\n ","logprob":-7.007233142852783,"bytes":[10,32]}]}]}}]}


        data: {"id":"chatcmpl-847","object":"chat.completion.chunk","created":1798198185,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"}"},"finish_reason":null,"logprobs":{"content":[{"token":"}","logprob":-0.0025713182985782623,"bytes":[125],"top_logprobs":[{"token":"}","logprob":-0.0025713182985782623,"bytes":[125]},{"token":"\n","logprob":-6.806743621826172,"bytes":[10]},{"token":"};","logprob":-8.174057006835938,"bytes":[125,59]}]}]}}]}


        data: {"id":"chatcmpl-847","object":"chat.completion.chunk","created":1798198186,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":""},"finish_reason":"stop"}]}


        data: {"id":"chatcmpl-847","object":"chat.completion.chunk","created":1798198186,"model":"smol","system_fingerprint":"fp_ollama","choices":[],"usage":{"prompt_tokens":20,"completion_tokens":11,"total_tokens":31}}


        data: [DONE]


        '
    headers:
      Content-Type:
      - text/event-stream
      Date:
      - Fri, 25 Dec 2026 11:29:45 GMT
      Transfer-Encoding:
      - chunked
    status:
      code: 200
      message: OK
version: 1
