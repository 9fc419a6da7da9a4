// Numbers between their text and doubles or plain digits.
#include "json/json.h"

#include "base/digits.h"
#include "json/native.h"

#include <math.h>

// Every integer of this many digits is a double.
enum { EXACT_DIGITS = 15 };

// A number as 0.DIGITS times ten to the power of `magnitude`.
typedef struct Decimal {
  const char *first; // the first digit that is not zero; NULL if there is none
  size_t count;      // from there to the last that is not zero, leaving out the point
  int64_t magnitude;
} Decimal;

// Saturates far beyond the length of any text.
static int64_t read_exponent(const char *at, const char *end) {
  int64_t sign = *at == '-' ? -1 : 1, size = 0;
  for (at += *at == '-' || *at == '+'; at < end && size < INT64_C(1) << 40; at++)
    size = size * 10 + (*at - '0');
  return sign * size;
}

static Decimal read_decimal(const JsonNode *number) {
  Decimal decimal = {0};
  const char *at = number->text + (*number->text == '-'), *end = number->text + number->length;
  size_t digits = 0;
  for (bool whole = true; at < end && *at != 'e' && *at != 'E'; at++) {
    if (*at == '.') {
      whole = false;
    } else if (*at == '0' && !decimal.first) {
      decimal.magnitude -= !whole;
    } else {
      decimal.first = decimal.first ? decimal.first : at;
      decimal.magnitude += whole;
      digits++;
      decimal.count = *at == '0' ? decimal.count : digits;
    }
  }
  if (at < end)
    decimal.magnitude += read_exponent(at + 1, end);
  return decimal;
}

static bool is_plain_integer(const JsonNode *number) {
  for (size_t i = *number->text == '-'; i < number->length; i++)
    if ((unsigned char)(number->text[i] - '0') > 9)
      return false;
  return true;
}

// Short integers and decimals, which are most numbers. Both operands of the division are exact, so it rounds correctly.
static bool read_short(const JsonNode *number, double *value) {
  if (number->length > EXACT_DIGITS)
    return false;
  bool negative = *number->text == '-';
  int64_t digits = 0, divisor = 0;
  for (size_t i = negative; i < number->length; i++) {
    unsigned digit = (unsigned)(number->text[i] - '0');
    if (digit <= 9) {
      digits = digits * 10 + digit;
      divisor *= 10;
    } else if (number->text[i] == '.') {
      divisor = 1;
    } else {
      return false;
    }
  }
  double size = divisor ? (double)digits / (double)divisor : (double)digits;
  *value = negative ? -size : size;
  return true;
}

double json_double(const JsonNode *number, double fallback) {
  if (!json_is(number, JSON_KIND_NUMBER))
    return fallback;
  double value;
  if (read_short(number, &value) || json_native_read_double(number->text, number->length, &value))
    return value;
  value = read_decimal(number).magnitude > 0 ? HUGE_VAL : 0.0;
  return *number->text == '-' ? -value : value;
}

Slice json_integer_text(Arena *arena, const JsonNode *number) {
  if (!json_is(number, JSON_KIND_NUMBER))
    return SLICE_NONE;
  Slice text = {number->text, number->length};
  if (is_plain_integer(number))
    return slice_equal(SLICE("-0"), text) ? SLICE("0") : text;
  Decimal decimal = read_decimal(number);
  if (!decimal.first)
    return SLICE("0");
  int64_t zeros = decimal.magnitude - (int64_t)decimal.count;
  if (zeros < 0 || (zeros > JSON_MAX_ZEROS && decimal.magnitude > number->length))
    return SLICE_NONE;
  char *digits = arena_alloc(arena, (size_t)decimal.magnitude + 1), *to = digits;
  if (*text.data == '-')
    *to++ = '-';
  for (const char *at = decimal.first; decimal.count > 0; decimal.count--) {
    at += *at == '.';
    *to++ = *at++;
  }
  memset(to, '0', (size_t)zeros);
  return (Slice){digits, (size_t)(to + zeros - digits)};
}

// An exponent is used where JavaScript uses one, so whole numbers of any likely size have plain digits.
Slice json_format_double(char text[JSON_DOUBLE_SIZE], double value) {
  double size = fabs(value);
  if (size < 0x1p63 && size == (double)(int64_t)size)
    return digits_of_size(text, (uint64_t)(int64_t)size, signbit(value));
  size_t length = json_native_write_double(text, JSON_DOUBLE_SIZE, value, size < 1e-6 || size >= 1e21);
  if (size < 1e-6 && text[length - 3] == '-' && text[length - 2] == '0') { // 1e-07
    text[length - 2] = text[length - 1];
    length--;
  }
  return (Slice){text, length};
}
