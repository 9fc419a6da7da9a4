#include "mapping/trail.h"

#include "base/text.h"

// A caller chooses the names of unknown fields and of a map's keys.
enum { MAX_SHOWN_NAME = 200 };

void trail_append_field(Buffer *out, const Trail *trail) {
  if (!trail)
    return;
  trail_append_field(out, trail->parent);
  if (!trail->step.name.data) {
    buffer_printf(out, "[%zu]", trail->step.index);
    return;
  }
  if (trail->parent)
    buffer_append_char(out, '.');
  text_append_shortened(out, trail->step.name, MAX_SHOWN_NAME);
}

static void append_pointer_step(Buffer *out, Slice name) {
  buffer_append_char(out, '/');
  for (size_t i = 0; i < name.length; i++) {
    if (name.data[i] == '~' || name.data[i] == '/')
      buffer_append(out, name.data[i] == '~' ? SLICE("~0") : SLICE("~1"));
    else
      buffer_append_char(out, name.data[i]);
  }
}

void trail_append_pointer(Buffer *out, const Trail *trail) {
  if (!trail)
    return;
  trail_append_pointer(out, trail->parent);
  if (trail->pointer)
    buffer_append(out, *trail->pointer);
  else if (trail->step.name.data)
    append_pointer_step(out, trail->step.name);
  else
    buffer_printf(out, "/%zu", trail->step.index);
}

Result *trail_refuse_input(const Trail *trail, const char *format, ...) {
  Buffer field = {0}, message = {0};
  trail_append_field(&field, trail);
  if (trail)
    buffer_printf(&message, "input \"%s\" ", buffer_string(&field));
  else
    buffer_append(&message, SLICE("the input "));
  va_list arguments;
  va_start(arguments, format);
  buffer_vprintf(&message, format, arguments);
  va_end(arguments);
  Result *failure = result_of_failure(&(Failure){
      .kind = FAILURE_INPUT, .field = trail ? buffer_slice(&field) : SLICE_NONE, .message = buffer_slice(&message)});
  buffer_free(&field);
  buffer_free(&message);
  return failure;
}
