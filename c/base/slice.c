#include "base/slice.h"

static char lower(char byte) {
  return (char)(byte >= 'A' && byte <= 'Z' ? byte | 0x20 : byte);
}

static bool is_blank(char byte) {
  return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

bool slice_equal_folded(Slice a, Slice b) {
  if (a.length != b.length)
    return false;
  for (size_t i = 0; i < a.length; i++)
    if (a.data[i] != b.data[i] && lower(a.data[i]) != lower(b.data[i]))
      return false;
  return true;
}

Slice slice_trim(Slice slice) {
  while (slice.length > 0 && is_blank(slice.data[0]))
    slice = slice_skip(slice, 1);
  while (slice.length > 0 && is_blank(slice.data[slice.length - 1]))
    slice.length--;
  return slice;
}

Slice slice_cut(Slice *rest, char separator) {
  Slice head = *rest;
  const char *found = head.length > 0 ? memchr(head.data, separator, head.length) : NULL;
  if (found)
    head.length = (size_t)(found - head.data);
  *rest = found ? slice_skip(*rest, head.length + 1) : SLICE_NONE;
  return head;
}

Slice fields_find(Fields fields, Slice name) {
  for (size_t i = 0; i < fields.count; i++)
    if (slice_equal_folded(fields.items[i].name, name))
      return fields.items[i].value;
  return SLICE_NONE;
}
