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
    uri: http://127.0.0.1:46679/v1/chat/completions
  response:
    body:
      string: 'data: {"id":"chatcmpl-409","object":"chat.completion.chunk","created":1798715466,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"{"},"finish_reason":null,"logprobs":{"content":[{"token":"{","logprob":-0.15200138092041016,"bytes":[123],"top_logprobs":[{"token":"{","logprob":-0.15200138092041016,"bytes":[123]},{"token":"\"","logprob":-3.2054014205932617,"bytes":[34]},{"token":"```","logprob":-3.4564552307128906,"bytes":[96,96,96]}]}]}}]}


        data: {"id":"chatcmpl-409","object":"chat.completion.chunk","created":1798715466,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"\n
        "},"finish_reason":null,"logprobs":{"content":[{"token":"\n ","logprob":-0.5541331768035889,"bytes":[10,32],"top_logprobs":[{"token":"\n
        ","logprob":-0.5541331768035889,"bytes":[10,32]},{"token":"\n   ","logprob":-1.2188441753387451,"bytes":[10,32,32,32]},{"token":"\n","logprob":-2.3049705028533936,"bytes":[10]}]}]}}]}


        data: {"id":"chatcmpl-409","object":"chat.completion.chunk","created":1798715466,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        \""},"finish_reason":null,"logprobs":{"content":[{"token":" \"","logprob":-0.019057411700487137,"bytes":[32,34],"top_logprobs":[{"token":"
        \"","logprob":-0.019057411700487137,"bytes":[32,34]},{"token":" \"_","logprob":-4.234017372131348,"bytes":[32,34,95]},{"token":"
        \"$","logprob":-5.920914649963379,"bytes":[32,34,36]}]}]}}]}


        data: {"id":"chatcmpl-409","object":"chat.completion.chunk","created":1798715466,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"city"},"finish_reason":null,"logprobs":{"content":[{"token":"city","logprob":-1.763730764389038,"bytes":[99,105,116,121],"top_logprobs":[{"token":"country","logprob":-1.3467175960540771,"bytes":[99,111,117,110,116,114,121]},{"token":"city","logprob":-1.763730764389038,"bytes":[99,105,116,121]},{"token":"capital","logprob":-2.062682867050171,"bytes":[99,97,112,105,116,97,108]}]}]}}]}


        data: {"id":"chatcmpl-409","object":"chat.completion.chunk","created":1798715466,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"\":"},"finish_reason":null,"logprobs":{"content":[{"token":"\":","logprob":-0.012338485568761826,"bytes":[34,58],"top_logprobs":[{"token":"\":","logprob":-0.012338485568761826,"bytes":[34,58]},{"token":"_","logprob":-4.778329849243164,"bytes":[95]},{"token":"Name","logprob":-6.497201919555664,"bytes":[78,97,109,101]}]}]}}]}


        data: {"id":"chatcmpl-409","object":"chat.completion.chunk","created":1798715466,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        \""},"finish_reason":null,"logprobs":{"content":[{"token":" \"","logprob":-0.05596894770860672,"bytes":[32,34],"top_logprobs":[{"token":"
        \"","logprob":-0.05596894770860672,"bytes":[32,34]},{"token":" {","logprob":-3.081165075302124,"bytes":[32,123]},{"token":"
        [\"","logprob":-5.102233409881592,"bytes":[32,91,34]}]}]}}]}


        data: {"id":"chatcmpl-409","object":"chat.completion.chunk","created":1798715466,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"Paris"},"finish_reason":null,"logprobs":{"content":[{"token":"Paris","logprob":-0.00742810545489192,"bytes":[80,97,114,105,115],"top_logprobs":[{"token":"Paris","logprob":-0.00742810545489192,"bytes":[80,97,114,105,115]},{"token":"par","logprob":-5.754834175109863,"bytes":[112,97,114]},{"token":"
        Paris","logprob":-6.869463920593262,"bytes":[32,80,97,114,105,115]}]}]}}]}


        data: {"id":"chatcmpl-409","object":"chat.completion.chunk","created":1798715467,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"\""},"finish_reason":null,"logprobs":{"content":[{"token":"\"","logprob":-2.2099549770355225,"bytes":[34],"top_logprobs":[{"token":"\",","logprob":-0.1166779100894928,"bytes":[34,44]},{"token":"\"","logprob":-2.2099549770355225,"bytes":[34]},{"token":",\"","logprob":-8.394765853881836,"bytes":[44,34]}]}]}}]}


        data: {"id":"chatcmpl-409","object":"chat.completion.chunk","created":1798715467,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"\n"},"finish_reason":null,"logprobs":{"content":[{"token":"\n","logprob":-0.005791621748358011,"bytes":[10],"top_logprobs":[{"token":"\n","logprob":-0.005791621748358011,"bytes":[10]},{"token":"
        ","logprob":-5.684708595275879,"bytes":[32]},{"token":"\n ","logprob":-7.004996299743652,"bytes":[10,32]}]}]}}]}


        data: {"id":"chatcmpl-409","object":"chat.completion.chunk","created":1798715467,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"}"},"finish_reason":null,"logprobs":{"content":[{"token":"}","logprob":-0.0025519784539937973,"bytes":[125],"top_logprobs":[{"token":"}","logprob":-0.0025519784539937973,"bytes":[125]},{"token":"\n","logprob":-6.828941345214844,"bytes":[10]},{"token":"};","logprob":-8.17562484741211,"bytes":[125,59]}]}]}}]}


        data: {"id":"chatcmpl-409","object":"chat.completion.chunk","created":1798715467,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":""},"finish_reason":"stop"}]}


        data: {"id":"chatcmpl-409","object":"chat.completion.chunk","created":1798715467,"model":"smol","system_fingerprint":"fp_ollama","choices":[],"usage":{"prompt_tokens":20,"completion_tokens":11,"total_tokens":31}}


        data: [DONE]


        '
    headers:
      Content-Type:
      - text/event-stream
      Date:
      - Thu, 31 Dec 2026 11:11:06 GMT
      Transfer-Encoding:
      - chunked
    status:
      code: 200
      message: OK
version: 1
