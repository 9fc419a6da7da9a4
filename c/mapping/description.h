// Reading the checked descriptions that types, plans and binders are compiled from. What is kept is copied.
#pragma once

#include "mapping/selector.h"

// Absent if there is no such member.
Slice description_text(Arena *arena, const JsonNode *description, const char *key);
// NULL if there is no such member.
const JsonNode *description_value(Arena *arena, const JsonNode *description, const char *key);
bool description_flag(const JsonNode *description, const char *key);
// The place of the member's text among `words`, or 0.
size_t description_choice(const JsonNode *description, const char *key, const char *const *words, size_t count);
