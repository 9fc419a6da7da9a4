#include "base/text.h"

#include <openssl/evp.h>

static const char LOWER_HEX[] = "0123456789abcdef";
static const char UPPER_HEX[] = "0123456789ABCDEF";

// The top bit of the first byte of `word` that is not plain, and perhaps of later ones.
static uint64_t special_bytes(uint64_t word) {
  const uint64_t each = UINT64_C(0x0101010101010101);
  return (word | (word - each * ' ') | ((word ^ each * '"') - each) | ((word ^ each * '\\') - each)) & each * 0x80;
}

static bool is_plain(unsigned char byte) {
  return byte >= ' ' && byte < 0x80 && byte != '"' && byte != '\\';
}

size_t text_plain_length(Slice text) {
  size_t length = 0;
  for (uint64_t word; text.length - length >= sizeof word; length += sizeof word) {
    memcpy(&word, text.data + length, sizeof word);
    if (special_bytes(word))
      break;
  }
  while (length < text.length && is_plain((unsigned char)text.data[length]))
    length++;
  return length;
}

// The length of the character at `at`, whose first byte is not ASCII; 0 if it is not UTF-8 (RFC 3629, section 4).
static size_t character_length(const unsigned char *at, size_t available) {
  unsigned lead = at[0];
  size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (lead < 0xC2 || lead > 0xF4 || available < length)
    return 0;
  for (size_t i = 1; i < length; i++)
    if ((at[i] & 0xC0) != 0x80)
      return 0;
  bool overlong = (lead == 0xE0 && at[1] < 0xA0) || (lead == 0xF0 && at[1] < 0x90);
  bool no_character = (lead == 0xED && at[1] > 0x9F) || (lead == 0xF4 && at[1] > 0x8F);
  return overlong || no_character ? 0 : length;
}

static char *put_escape(char *to, unsigned char byte) {
  static const char LETTERS[0x80] = {
      ['"'] = '"', ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't'};
  *to++ = '\\';
  if (LETTERS[byte]) {
    *to++ = LETTERS[byte];
    return to;
  }
  const char code[] = {'u', '0', '0', LOWER_HEX[byte >> 4], LOWER_HEX[byte & 15]};
  return mempcpy(to, code, sizeof code);
}

// Goes in pieces, so that the room kept for the worst case stays small.
static void append_escaped(Buffer *out, Slice text) {
  enum { PIECE = 512, LONGEST_ESCAPE = 6 };
  const unsigned char *at = (const unsigned char *)text.data, *end = at + text.length;
  while (at < end) {
    const unsigned char *stop = end - at > PIECE ? at + PIECE : end;
    char *to = buffer_reserve(out, (size_t)(stop - at) * LONGEST_ESCAPE);
    while (at < stop) {
      if (is_plain(*at)) {
        *to++ = (char)*at++;
      } else if (*at < 0x80) {
        to = put_escape(to, *at++);
      } else {
        size_t length = character_length(at, (size_t)(end - at));
        if (length == 0) {
          to = mempcpy(to, TEXT_REPLACEMENT, sizeof TEXT_REPLACEMENT - 1);
          at++;
        }
        for (; length > 0; length--)
          *to++ = (char)*at++;
      }
    }
    out->length = (size_t)(to - out->data);
  }
}

void text_append_quoted(Buffer *out, Slice text) {
  size_t plain = text_plain_length(text);
  buffer_append_char(out, '"');
  buffer_append(out, (Slice){text.data, plain});
  if (plain < text.length)
    append_escaped(out, slice_skip(text, plain));
  buffer_append_char(out, '"');
}

static bool is_alphanumeric(unsigned char byte) {
  return (unsigned)((byte | 0x20) - 'a') < 26 || (unsigned)(byte - '0') < 10;
}

void text_append_percent(Buffer *out, Slice text) {
  char *to = buffer_reserve(out, text.length * 3);
  for (size_t i = 0; i < text.length; i++) {
    unsigned char byte = (unsigned char)text.data[i];
    if (is_alphanumeric(byte) || byte == '-' || byte == '.' || byte == '_' || byte == '~') {
      *to++ = (char)byte;
    } else {
      *to++ = '%';
      *to++ = UPPER_HEX[byte >> 4];
      *to++ = UPPER_HEX[byte & 15];
    }
  }
  out->length = (size_t)(to - out->data);
}

Slice text_decode_percent(Arena *arena, Slice text, bool plus_is_space) {
  if (text.length == 0 ||
      (!memchr(text.data, '%', text.length) && !(plus_is_space && memchr(text.data, '+', text.length))))
    return text;
  char *decoded = arena_alloc(arena, text.length), *to = decoded;
  for (size_t i = 0; i < text.length; i++) {
    int byte = (unsigned char)text.data[i];
    if (byte == '%') {
      byte = text.length - i > 2 ? text_hex_byte(text.data + i + 1) : -1;
      if (byte < 0)
        return SLICE_NONE;
      i += 2;
    } else if (byte == '+' && plus_is_space) {
      byte = ' ';
    }
    *to++ = (char)byte;
  }
  return (Slice){decoded, (size_t)(to - decoded)};
}

bool text_next_query_pair(Arena *arena, Slice *rest, Field *pair) {
  while (rest->length > 0) {
    Slice value = slice_cut(rest, '&');
    if (value.length == 0)
      continue;
    pair->name = text_decode_percent(arena, slice_cut(&value, '='), true);
    pair->value = value.data ? text_decode_percent(arena, value, true) : SLICE("");
    return true;
  }
  return false;
}

void text_append_hex(Buffer *out, Slice bytes) {
  char *to = buffer_reserve(out, bytes.length * 2);
  for (size_t i = 0; i < bytes.length; i++) {
    *to++ = LOWER_HEX[(unsigned char)bytes.data[i] >> 4];
    *to++ = LOWER_HEX[bytes.data[i] & 15];
  }
  out->length += bytes.length * 2;
}

void text_append_base64(Buffer *out, Slice bytes) {
  size_t length = (bytes.length + 2) / 3 * 4;
  char *to = buffer_reserve(out, length + 1); // OpenSSL adds a NUL
  EVP_EncodeBlock((unsigned char *)to, (const unsigned char *)bytes.data, (int)bytes.length);
  out->length += length;
}

bool text_is_token(Slice text) {
  for (size_t i = 0; i < text.length; i++)
    if (!is_alphanumeric((unsigned char)text.data[i]) && !(text.data[i] && strchr("-!#$%&'*+.^_`|~", text.data[i])))
      return false;
  return text.length > 0;
}

bool text_is_header_value(Slice text) {
  for (size_t i = 0; i < text.length; i++) {
    unsigned char byte = (unsigned char)text.data[i];
    if ((byte < ' ' && byte != '\t') || byte == 0x7F)
      return false;
  }
  return true;
}

Slice text_without_bom(Slice text) {
  return slice_starts_with(text, SLICE("\xEF\xBB\xBF")) ? slice_skip(text, 3) : text;
}
