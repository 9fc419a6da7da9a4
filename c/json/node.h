// A JSON value as a flat array of nodes in document order. A pointer to any node is a whole value.
//
// An array's items follow it. An object's members follow it as a string node and a value each; keys may repeat, and
// then the last wins. Nodes borrow their text, and numbers stay text, so nothing is ever rounded.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// For the steps of a walk over every value, where a call would cost as much as the step.
#define ALWAYS_INLINE static inline __attribute__((always_inline))

enum {
  JSON_MAX_DEPTH = 256,
  // Of an output or a reply, which may hold a document of the greatest depth inside fields of its own.
  JSON_MAX_OUTPUT_DEPTH = 2 * JSON_MAX_DEPTH
};

typedef enum JsonKind {
  JSON_KIND_NULL,
  JSON_KIND_FALSE,
  JSON_KIND_TRUE,
  JSON_KIND_NUMBER,
  JSON_KIND_STRING,
  JSON_KIND_ARRAY,
  JSON_KIND_OBJECT
} JsonKind;

typedef enum JsonForm {
  JSON_FORM_PLAIN,   // a string that reads the same inside quotes; also every other value
  JSON_FORM_ESCAPED, // a string as it stood between its quotes, with backslashes
  JSON_FORM_LITERAL, // a string's own UTF-8, which may need escaping
  JSON_FORM_EITHER,  // an empty object made from an unmarked Lua table, which a list type accepts too
  JSON_FORM_DISTINCT // an object that is known to repeat no key
} JsonForm;

typedef struct JsonNode {
  union {
    const char *text; // of a number or a string
    size_t span;      // of a container: its nodes, itself included
  };
  uint32_t length; // bytes of text, or a container's items or members
  uint8_t kind;
  uint8_t form;
} JsonNode;

// The node after this whole value.
static inline const JsonNode *json_next(const JsonNode *node) {
  return node + (node->kind >= JSON_KIND_ARRAY ? node->span : 1);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the first argument is the name of a variable
#define JSON_EACH_ITEM(item, array)                                                                                    \
  for (const JsonNode *item = (array) + 1; item < (array) + (array)->span; item = json_next(item))

// The member's value is `key + 1`.
#define JSON_EACH_MEMBER(key, object)                                                                                  \
  for (const JsonNode *key = (object) + 1; key < (object) + (object)->span; key = json_next(key + 1))
// NOLINTEND(bugprone-macro-parentheses)
