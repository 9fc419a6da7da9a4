// Makes nodes from something other than JSON text. Start from (JsonBuilder){.arena = arena}.
// Text is borrowed, not copied. Inside an object, add a string for the key and then its value.
#pragma once

#include "base/arena.h"
#include "json/node.h"

typedef struct JsonBuilder {
  Arena *arena;
  JsonNode *nodes; // the value, once it is complete; moves as it grows
  size_t count;
  size_t capacity;
} JsonBuilder;

// Null, false or true.
void json_build_literal(JsonBuilder *builder, JsonKind kind);
// `text` is valid UTF-8.
void json_build_string(JsonBuilder *builder, Slice text);
// The same for text that is known to need no escape, which is then quicker to write.
void json_build_plain_string(JsonBuilder *builder, Slice text);
// `text` is a JSON number.
void json_build_number(JsonBuilder *builder, Slice text);
// A whole existing value.
void json_build_value(JsonBuilder *builder, const JsonNode *value);

// Opens an array or an object, and returns what json_build_close needs, with the number of items or members added.
size_t json_build_open(JsonBuilder *builder, JsonKind kind);
void json_build_close(JsonBuilder *builder, size_t opened, size_t length);
