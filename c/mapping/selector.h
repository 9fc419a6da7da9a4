// A path into an input, an output or an identity, such as Scope.Items[0].ID.
#pragma once

#include "json/json.h"

typedef struct SelectorStep {
  Slice name; // absent for an index
  size_t index;
} SelectorStep;

typedef struct Selector {
  Slice text;
  const SelectorStep *steps;
  size_t count;
} Selector;

// Copies `text` into `arena`. False if it is no selector.
bool selector_parse(Arena *arena, Slice text, Selector *selector);
// NULL if there is nothing there.
const JsonNode *selector_find(const JsonNode *root, const Selector *selector);
