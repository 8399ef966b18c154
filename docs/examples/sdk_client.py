"""Use a client of the `openai` package as a model: `model=ClientModel(client, "large")`."""

import json

import openai

from peterlite import ProviderError, Reply, ToolCall, Usage

STOPS = {"stop": "end", "tool_calls": "tool_calls", "length": "length", "content_filter": "refusal"}


class ClientModel:
    """Sends each request through the client's Chat Completions API."""

    takes_images = False

    def __init__(self, client, name):
        self.client, self.name = client, name

    def stream(self, request):
        messages = [{"role": "system", "content": request.system}, *map(encoded, request.messages)]
        tools = [{"type": "function", "function": tool.schema} for tool in request.tools]
        try:
            answer = self.client.chat.completions.create(
                model=self.name, messages=messages, tools=tools or openai.NOT_GIVEN
            )
        except openai.OpenAIError as error:
            raise ProviderError(str(error)) from error
        choice, counted = answer.choices[0], answer.usage
        yield Reply(
            choice.message.content or "",
            tool_calls=tuple(map(decoded, choice.message.tool_calls or ())),
            stop=STOPS.get(choice.finish_reason, "other"),
            usage=Usage(
                requests=1,
                input_tokens=counted.prompt_tokens if counted else 0,
                output_tokens=counted.completion_tokens if counted else 0,
                cost=None,
            ),
        )


def encoded(message):
    fields = {"role": message.role, "content": message.text}
    if message.role == "tool":
        fields["tool_call_id"] = message.call_id
    for call in message.tool_calls:
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        calls = fields.setdefault("tool_calls", [])
        calls.append({"id": call.id, "type": "function", "function": function})
    return fields


def decoded(call):
    try:
        return ToolCall(call.id, call.function.name, json.loads(call.function.arguments))
    except ValueError:
        return ToolCall(call.id, call.function.name, {}, error="The arguments are not JSON.")
