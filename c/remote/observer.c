#include "remote/observer.h"

#include "base/memory.h"
#include "base/text.h"

static Buffer *begin_event(CallObserver *observer, const char *name) {
  Buffer *out = &CONTAINER_OF(observer, Transcript, observer)->events;
  buffer_printf(out, "%s{\"event\":\"%s\"", out->length ? "," : "", name);
  return out;
}

static void write_request(CallObserver *observer, const ObservedRequest *request) {
  Buffer *out = begin_event(observer, "request");
  text_append_member(out, "remote", request->remote);
  text_append_member(out, "method", request->method);
  text_append_member(out, "url", request->url);
  text_append_member(out, "tool", request->tool);
  text_append_member(out, "body", request->body);
  buffer_append(out, SLICE(",\"headers\":["));
  for (size_t i = 0; i < request->headers.count; i++) {
    buffer_printf(out, "%s{\"name\":", i ? "," : "");
    text_append_quoted(out, request->headers.items[i].name);
    text_append_member(out, "value", request->headers.items[i].value);
    buffer_append_char(out, '}');
  }
  buffer_append(out, SLICE("]}"));
}

static void write_reply(CallObserver *observer, int status, Nanos elapsed) {
  buffer_printf(begin_event(observer, "reply"), ",\"status\":%d,\"seconds\":%lde-9}", status, (long)elapsed);
}

static void write_step(PlanObserver *plan, const PlanStep *step) {
  Buffer *out = begin_event(CONTAINER_OF(plan, CallObserver, plan), "step");
  text_append_member(out, "source", step->source);
  text_append_member(out, "output", step->output);
  if (step->value) {
    Buffer json = {0};
    json_write(&json, step->value);
    text_append_member(out, "value", buffer_slice(&json));
    buffer_free(&json);
  }
  buffer_printf(out, ",\"fromHeader\":%s,\"failed\":%s}", step->from_header ? "true" : "false",
                step->failed ? "true" : "false");
}

void transcript_init(Transcript *transcript) {
  *transcript = (Transcript){.observer = {write_request, write_reply, {write_step}}};
}
