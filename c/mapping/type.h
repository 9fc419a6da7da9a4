// Declared types, and the checking of values against them.
#pragma once

#include "base/result.h"
#include "json/json.h"

typedef enum TypeKind {
  TYPE_ANY,
  TYPE_STRING,
  TYPE_INTEGER,
  TYPE_NUMBER,
  TYPE_BOOLEAN,
  TYPE_LIST,
  TYPE_MAP,
  TYPE_RECORD
} TypeKind;

typedef struct Type Type;

typedef struct TypeField {
  Slice name;
  const Type *type;
} TypeField;

struct Type {
  TypeKind kind;
  bool optional;
  const Type *item;        // of a list or a map
  const TypeField *fields; // of a record, sorted by name
  size_t field_count;
};

// NULL if the record has no such field.
const TypeField *type_field(const Type *record, Slice name);

// Returns the input with defaults filled in, null fields dropped, integers in plain digits and fields in order.
// Otherwise returns NULL and sets `*failure` to a FAILURE_INPUT that names the field.
const JsonNode *type_check_input(const Type *type, const JsonNode *value, Arena *arena, Result **failure);

// The declared fields of `value` as JSON, or a FAILURE_MAPPING.
Result *type_make_output(const Type *type, const JsonNode *value);
