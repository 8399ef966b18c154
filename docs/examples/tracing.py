"""OpenTelemetry tracing, as an extension. No prompt, code or result goes into a span."""

from opentelemetry import trace

from peterlite import Hook


def extension(tracer=None):
    tracer = tracer or trace.get_tracer("peterlite")
    spans = {}  # by session: the agent's span, and the one that is open inside it

    def start(event, operation, subject, attributes, kind=trace.SpanKind.INTERNAL):
        own = spans.setdefault(event.session.id, [])
        above = own or spans.get(event.session.parent_id)
        span = tracer.start_span(
            f"{operation} {subject}",
            trace.set_span_in_context(above[-1]) if above else None,
            kind,
            {"gen_ai.operation.name": operation, **attributes},
        )
        own.append(span)

    def end(event, *, keep):
        own = spans.get(event.session.id, [])
        while len(own) > keep:
            span = own.pop()
            if event.is_error:
                span.set_status(trace.StatusCode.ERROR)
            span.end()
        if not own:
            spans.pop(event.session.id, None)

    def hear(event):
        session = event.session
        if event.type == "turn_start":
            end(event, keep=0)  # a turn that was left at a question
            start(event, "invoke_agent", "peter", {"gen_ai.conversation.id": session.id})
        elif event.type == "request":
            end(event, keep=1)
            model = {"gen_ai.request.model": session.model}
            start(event, "chat", session.model, model, trace.SpanKind.CLIENT)
        elif event.type == "reply":
            span, usage = spans[session.id][-1], event.reply.usage
            span.set_attribute("gen_ai.provider.name", event.reply.model.partition("/")[0])
            span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
            span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
            end(event, keep=1)
        elif event.type == "tool_start":
            end(event, keep=1)
            call = {"gen_ai.tool.name": event.call.name, "gen_ai.tool.call.id": event.call.id}
            start(event, "execute_tool", event.call.name, call)
        elif event.type in ("tool_end", "turn_end"):
            end(event, keep=1 if event.type == "tool_end" else 0)

    return Hook("*", hear)
