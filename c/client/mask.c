#include "client/mask.h"

#include "base/memory.h"
#include "base/text.h"

#include <ctype.h>
#include <stdlib.h>

// Whether the place before `text.data[at]` is inside a word or a number.
static bool splits_word(Slice text, size_t at) {
  return at > 0 && at < text.length && isalnum((unsigned char)text.data[at - 1]) &&
         isalnum((unsigned char)text.data[at]);
}

static void hide(bool *hidden, Slice text, Slice secret) {
  Slice rest = text;
  for (const char *found; rest.length > 0 && (found = memmem(rest.data, rest.length, secret.data, secret.length));) {
    size_t start = (size_t)(found - text.data), end = start + secret.length;
    bool by_chance = secret.length < MASK_DISTINCT_LENGTH && (splits_word(text, start) || splits_word(text, end));
    if (!by_chance)
      memset(hidden + start, true, secret.length);
    rest = slice_skip(text, by_chance ? start + 1 : end);
  }
}

static void hide_spellings(bool *hidden, Slice text, Slice secret) {
  static void (*const encoders[])(Buffer *, Slice) = {buffer_append, text_append_percent, text_append_escaped,
                                                      text_append_base64};
  // No spelling is shorter than the secret, so a long secret costs nothing on each of many short strings.
  if (secret.length == 0 || secret.length > text.length)
    return;
  Buffer spelling = {0};
  for (size_t i = 0; i < COUNT_OF(encoders); i++) {
    spelling.length = 0;
    encoders[i](&spelling, secret);
    hide(hidden, text, buffer_slice(&spelling));
  }
  buffer_free(&spelling);
}

// Everything is marked before anything is replaced, so that one secret cannot break up another that overlaps it.
void mask_append(Buffer *out, Slice text, const Slice *secrets, size_t count) {
  bool *hidden = memory_zeroed(text.length + 1);
  for (size_t i = 0; i < count; i++) {
    Slice after_scheme = secrets[i];
    slice_cut(&after_scheme, ' ');
    hide_spellings(hidden, text, secrets[i]);
    hide_spellings(hidden, text, slice_trim(after_scheme));
  }
  for (size_t i = 0; i < text.length; i++) {
    if (!hidden[i])
      buffer_append_char(out, text.data[i]);
    else if (i == 0 || !hidden[i - 1])
      buffer_append(out, SLICE("***"));
  }
  free(hidden);
}
