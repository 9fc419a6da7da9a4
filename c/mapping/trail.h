// Where a walk through a value has got to, kept on the stack and spelled out only for an error. NULL is the root.
#pragma once

#include "base/result.h"
#include "mapping/selector.h"

typedef struct Trail {
  const struct Trail *parent;
  SelectorStep step;
  // Where the output is being built by mappings, what this step adds to the pointer into the reply. If NULL, the step
  // is the same on both sides.
  const Slice *pointer;
} Trail;

static inline Trail trail_name(const Trail *parent, Slice name) {
  return (Trail){parent, {name, SELECTOR_NO_INDEX}, NULL};
}

static inline Trail trail_index(const Trail *parent, size_t index) {
  return (Trail){parent, {SLICE_NONE, index}, NULL};
}

// Such as items[3].code.
void trail_append_field(Buffer *out, const Trail *trail);
// Such as /data/3/sku.
void trail_append_pointer(Buffer *out, const Trail *trail);

// A FAILURE_INPUT for that field. The format continues the sentence `input "field" ...`.
__attribute__((format(printf, 2, 3))) Result *trail_refuse_input(const Trail *trail, const char *format, ...);
