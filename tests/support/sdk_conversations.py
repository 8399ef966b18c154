"""One conversation through each vendor's SDK: a question with a picture, a call, and its result.

    python sdk_conversations.py API URL MODEL

Each history is built from what the SDK itself parsed, the way its documentation does it.
"""

import base64
import sys

KEY = "sk-test-0123456789abcdef"
SYSTEM, QUESTION, RESULT, PICTURE = "Be brief.", "What is this? é", "Sunny.", b"\x89PNG picture"
PARAMETERS = {"type": "object", "properties": {"place": {"type": "string"}}, "required": ["place"]}
TOOL = {"name": "weather", "description": "The weather.", "parameters": PARAMETERS}
ENCODED = base64.b64encode(PICTURE).decode()
DATA_URL = f"data:image/png;base64,{ENCODED}"


def answer_type():
    import pydantic

    class answer(pydantic.BaseModel):
        sky: str

    return answer


SCHEMA = {
    "type": "object",
    "title": "answer",
    "properties": {"sky": {"type": "string", "title": "Sky"}},
    "required": ["sky"],
}


def openai_chat(url, model):
    import openai

    client = openai.OpenAI(base_url=url, api_key=KEY)
    image = {"type": "image_url", "image_url": {"url": DATA_URL}}
    messages = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": [{"type": "text", "text": QUESTION}, image]},
    ]
    for _ in range(2):
        with client.chat.completions.stream(
            model=model,
            messages=messages,
            tools=[{"type": "function", "function": TOOL}],
            response_format=openai.lib._parsing.type_to_response_format_param(answer_type()),
            max_completion_tokens=9000,
            reasoning_effort="high",
            stream_options={"include_usage": True},
        ) as stream:
            said = stream.get_final_completion().choices[0].message
        messages.append(said)
        messages += [
            {"role": "tool", "tool_call_id": c.id, "content": RESULT} for c in said.tool_calls
        ]


def openai_responses(url, model):
    import openai
    from openai.lib._parsing._responses import type_to_text_format_param

    client = openai.OpenAI(base_url=url, api_key=KEY)
    image = {"type": "input_image", "image_url": DATA_URL, "detail": "auto"}
    content = [{"type": "input_text", "text": QUESTION}, image]
    items = [{"type": "message", "role": "user", "content": content}]
    shape = type_to_text_format_param(answer_type())
    for _ in range(2):
        events = client.responses.create(
            model=model,
            stream=True,
            input=items,
            instructions=SYSTEM,
            tools=[{"type": "function", **TOOL, "strict": False}],
            text={"format": shape},
            max_output_tokens=9000,
            reasoning={"effort": "high", "summary": "auto"},
            store=False,
            include=["reasoning.encrypted_content"],
        )
        said = [event.item for event in events if event.type == "response.output_item.done"]
        items += said
        items += [
            {"type": "function_call_output", "call_id": item.call_id, "output": RESULT}
            for item in said
            if item.type == "function_call"
        ]


def anthropic(url, model):
    import anthropic

    client, cached = anthropic.Anthropic(base_url=url, api_key=KEY), {"type": "ephemeral"}
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": ENCODED},
    }
    messages = [{"role": "user", "content": [image, {"type": "text", "text": QUESTION}]}]
    shape = {"type": "json_schema", "schema": anthropic.transform_schema(answer_type())}
    for _ in range(2):
        with client.messages.stream(
            model=model,
            messages=messages,
            system=[{"type": "text", "text": SYSTEM, "cache_control": cached}],
            tools=[{"name": "weather", "description": "The weather.", "input_schema": PARAMETERS}],
            output_config={"effort": "high", "format": shape},
            max_tokens=9000,
            thinking={"type": "adaptive", "display": "summarized"},
        ) as stream:
            said = stream.get_final_message().content
        results = [
            {"type": "tool_result", "tool_use_id": b.id, "content": RESULT, "cache_control": cached}
            for b in said
            if b.type == "tool_use"
        ]
        messages += [{"role": "assistant", "content": said}, {"role": "user", "content": results}]


def gemini(url, model):
    from google import genai
    from google.genai import types

    # Its default is v1, which lacks some of the catalog's models.
    client = genai.Client(api_key=KEY, http_options={"base_url": url, "api_version": "v1beta"})
    function = types.FunctionDeclaration(
        name="weather", description="The weather.", parameters_json_schema=PARAMETERS
    )
    config = types.GenerateContentConfig(
        system_instruction=SYSTEM,
        tools=[types.Tool(function_declarations=[function])],
        response_mime_type="application/json",
        response_json_schema=SCHEMA,
        max_output_tokens=9000,
        thinking_config=types.ThinkingConfig(include_thoughts=True, thinking_level="high"),
    )
    chat = client.chats.create(model=model, config=config)
    parts = [types.Part.from_bytes(data=PICTURE, mime_type="image/png"), QUESTION]
    for _ in range(2):
        calls = [c for chunk in chat.send_message_stream(parts) for c in chunk.function_calls or ()]
        parts = [
            types.Part.from_function_response(name=c.name, response={"output": RESULT})
            for c in calls
        ]


def bedrock_converse(url, model):
    import json

    import boto3

    client = boto3.client("bedrock-runtime", endpoint_url=url)
    image = {"image": {"format": "png", "source": {"bytes": PICTURE}}}
    messages, cached = (
        [{"role": "user", "content": [image, {"text": QUESTION}]}],
        {"type": "default"},
    )
    spec = {"name": "weather", "description": "The weather.", "inputSchema": {"json": PARAMETERS}}
    schema = {"name": "answer", "schema": json.dumps({**SCHEMA, "additionalProperties": False})}
    for _ in range(2):
        events = client.converse_stream(  # it checks every field against Amazon's service model
            modelId=model,
            messages=messages,
            system=[{"text": SYSTEM}, {"cachePoint": cached}],
            toolConfig={"tools": [{"toolSpec": spec}]},
            outputConfig={
                "textFormat": {"type": "json_schema", "structure": {"jsonSchema": schema}}
            },
            inferenceConfig={"maxTokens": 9000},
            additionalModelRequestFields={
                "thinking": {"type": "adaptive", "display": "summarized"},
                "output_config": {"effort": "high"},
            },
        )["stream"]
        text = arguments = ""
        for event in events:
            delta = event.get("contentBlockDelta", {}).get("delta", {})
            text += delta.get("text", "")
            arguments += delta.get("toolUse", {}).get("input", "")
            if "contentBlockStart" in event:
                use = event["contentBlockStart"]["start"]["toolUse"]
        result = {"toolResult": {"toolUseId": use["toolUseId"], "content": [{"text": RESULT}]}}
        said = [{"text": text}, {"toolUse": {**use, "input": json.loads(arguments)}}]
        messages += [
            {"role": "assistant", "content": said},
            {"role": "user", "content": [result, {"cachePoint": cached}]},
        ]


def ollama(url, model):
    import ollama

    client = ollama.Client(url, headers={"authorization": f"Bearer {KEY}"})
    messages = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": QUESTION, "images": [PICTURE]},
    ]
    for _ in range(2):
        chunks = client.chat(
            model,
            messages,
            tools=[{"type": "function", "function": TOOL}],
            format=SCHEMA,
            options={"num_predict": 9000},
            think=True,
            stream=True,
        )
        said = [chunk.message for chunk in chunks]
        calls = [call for message in said for call in message.tool_calls or ()]
        thought = "".join(message.thinking or "" for message in said)
        messages.append({"role": "assistant", "thinking": thought, "tool_calls": calls})
        messages += [
            {"role": "tool", "tool_name": c.function.name, "content": RESULT} for c in calls
        ]


if __name__ == "__main__":
    globals()[sys.argv[1].replace("-", "_")](*sys.argv[2:])
