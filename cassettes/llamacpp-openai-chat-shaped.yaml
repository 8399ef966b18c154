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
    uri: http://127.0.0.1:46143/v1/chat/completions
  response:
    body:
      string: 'data: {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"created":1798715457,"id":"chatcmpl-Vl1Kv98DNSbAUL83gREQYBiqMy6t4Mvb","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"{"},"logprobs":{"content":[{"id":107,"token":"{","bytes":[123],"logprob":-0.14001287519931793,"top_logprobs":[{"id":107,"token":"{","bytes":[123],"logprob":-0.14001287519931793},{"id":18,"token":"\"","bytes":[34],"logprob":-3.343855142593384},{"id":3725,"token":"```","bytes":[96,96,96],"logprob":-3.5967016220092773}]}]}}],"created":1798715457,"id":"chatcmpl-Vl1Kv98DNSbAUL83gREQYBiqMy6t4Mvb","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"\n "},"logprobs":{"content":[{"id":3805,"token":"\n
        ","bytes":[10,32],"logprob":-0.5037787556648254,"top_logprobs":[{"id":3805,"token":"\n
        ","bytes":[10,32],"logprob":-0.5037787556648254},{"id":472,"token":"\n   ","bytes":[10,32,32,32],"logprob":-1.2870582342147827},{"id":198,"token":"\n","bytes":[10],"logprob":-2.3805220127105713}]}]}}],"created":1798715457,"id":"chatcmpl-Vl1Kv98DNSbAUL83gREQYBiqMy6t4Mvb","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" \""},"logprobs":{"content":[{"id":476,"token":"
        \"","bytes":[32,34],"logprob":-0.017807506024837494,"top_logprobs":[{"id":476,"token":"
        \"","bytes":[32,34],"logprob":-0.017807506024837494},{"id":21358,"token":"
        \"_","bytes":[32,34,95],"logprob":-4.31719446182251},{"id":35819,"token":"
        \"$","bytes":[32,34,36],"logprob":-5.9673237800598145}]}]}}],"created":1798715457,"id":"chatcmpl-Vl1Kv98DNSbAUL83gREQYBiqMy6t4Mvb","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"city"},"logprobs":{"content":[{"id":20721,"token":"city","bytes":[99,105,116,121],"logprob":-1.8979465961456299,"top_logprobs":[{"id":16664,"token":"country","bytes":[99,111,117,110,116,114,121],"logprob":-1.4193203449249268},{"id":29721,"token":"capital","bytes":[99,97,112,105,116,97,108],"logprob":-1.8750251531600952},{"id":20721,"token":"city","bytes":[99,105,116,121],"logprob":-1.8979465961456299}]}]}}],"created":1798715457,"id":"chatcmpl-Vl1Kv98DNSbAUL83gREQYBiqMy6t4Mvb","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"\":"},"logprobs":{"content":[{"id":1799,"token":"\":","bytes":[34,58],"logprob":-0.013486258685588837,"top_logprobs":[{"id":1799,"token":"\":","bytes":[34,58],"logprob":-0.013486258685588837},{"id":79,"token":"_","bytes":[95],"logprob":-4.707343578338623},{"id":5820,"token":"Name","bytes":[78,97,109,101],"logprob":-6.338185787200928}]}]}}],"created":1798715457,"id":"chatcmpl-Vl1Kv98DNSbAUL83gREQYBiqMy6t4Mvb","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" \""},"logprobs":{"content":[{"id":476,"token":"
        \"","bytes":[32,34],"logprob":-0.05432254448533058,"top_logprobs":[{"id":476,"token":"
        \"","bytes":[32,34],"logprob":-0.05432254448533058},{"id":1662,"token":" {","bytes":[32,123],"logprob":-3.132085084915161},{"id":9523,"token":"
        [\"","bytes":[32,91,34],"logprob":-4.999261379241943}]}]}}],"created":1798715457,"id":"chatcmpl-Vl1Kv98DNSbAUL83gREQYBiqMy6t4Mvb","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"Paris"},"logprobs":{"content":[{"id":38634,"token":"Paris","bytes":[80,97,114,105,115],"logprob":-0.009092715568840504,"top_logprobs":[{"id":38634,"token":"Paris","bytes":[80,97,114,105,115],"logprob":-0.009092715568840504},{"id":1095,"token":"par","bytes":[112,97,114],"logprob":-5.506187915802002},{"id":7042,"token":"
        Paris","bytes":[32,80,97,114,105,115],"logprob":-6.732801914215088}]}]}}],"created":1798715457,"id":"chatcmpl-Vl1Kv98DNSbAUL83gREQYBiqMy6t4Mvb","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"\""},"logprobs":{"content":[{"id":18,"token":"\"","bytes":[34],"logprob":-2.2108888626098633,"top_logprobs":[{"id":1002,"token":"\",","bytes":[34,44],"logprob":-0.11659343540668488},{"id":18,"token":"\"","bytes":[34],"logprob":-2.2108888626098633},{"id":1627,"token":",\"","bytes":[44,34],"logprob":-8.335660934448242}]}]}}],"created":1798715457,"id":"chatcmpl-Vl1Kv98DNSbAUL83gREQYBiqMy6t4Mvb","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"\n"},"logprobs":{"content":[{"id":198,"token":"\n","bytes":[10],"logprob":-0.0070247044786810875,"top_logprobs":[{"id":198,"token":"\n","bytes":[10],"logprob":-0.0070247044786810875},{"id":216,"token":"
        ","bytes":[32],"logprob":-5.432577133178711},{"id":13241,"token":" //","bytes":[32,47,47],"logprob":-6.817150115966797}]}]}}],"created":1798715457,"id":"chatcmpl-Vl1Kv98DNSbAUL83gREQYBiqMy6t4Mvb","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"}"},"logprobs":{"content":[{"id":109,"token":"}","bytes":[125],"logprob":-0.002497271867468953,"top_logprobs":[{"id":109,"token":"}","bytes":[125],"logprob":-0.002497271867468953},{"id":198,"token":"\n","bytes":[10],"logprob":-6.754261493682861},{"id":48781,"token":"};","bytes":[125,59],"logprob":-8.216472625732422}]}]}}],"created":1798715457,"id":"chatcmpl-Vl1Kv98DNSbAUL83gREQYBiqMy6t4Mvb","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":"stop","index":0,"delta":{}}],"created":1798715458,"id":"chatcmpl-Vl1Kv98DNSbAUL83gREQYBiqMy6t4Mvb","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[],"created":1798715458,"id":"chatcmpl-Vl1Kv98DNSbAUL83gREQYBiqMy6t4Mvb","model":"smol","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk","usage":{"completion_tokens":11,"prompt_tokens":20,"total_tokens":31,"prompt_tokens_details":{"cached_tokens":19}},"timings":{"cache_n":19,"prompt_n":1,"prompt_ms":48.097,"prompt_per_token_ms":48.097,"prompt_per_second":20.791317545792875,"predicted_n":11,"predicted_ms":518.848,"predicted_per_token_ms":47.168,"predicted_per_second":21.200814111261874}}


        data: [DONE]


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
