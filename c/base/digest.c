#include "base/digest.h"

enum { SHORT_PART = 0xfe, LONG_PART = 0xfe, ABSENT_PART = 0xff };

void hasher_begin(Hasher *hasher) {
  SHA256_Init(&hasher->state);
}

// A short part's length is one byte, so that most keys fit in one or two blocks.
void hasher_add(Hasher *hasher, Slice part) {
  unsigned char framed[1 + SHORT_PART];
  if (!part.data) {
    framed[0] = ABSENT_PART;
    SHA256_Update(&hasher->state, framed, 1);
  } else if (part.length < SHORT_PART) {
    framed[0] = (unsigned char)part.length;
    memcpy(framed + 1, part.data, part.length);
    SHA256_Update(&hasher->state, framed, 1 + part.length);
  } else {
    framed[0] = LONG_PART;
    for (unsigned i = 0; i < 8; i++)
      framed[1 + i] = (unsigned char)((uint64_t)part.length >> (8 * i));
    SHA256_Update(&hasher->state, framed, 9);
    SHA256_Update(&hasher->state, part.data, part.length);
  }
}

Digest hasher_end(Hasher *hasher) {
  Digest digest;
  SHA256_Final(digest.bytes, &hasher->state);
  return digest;
}

Digest digest_of_parts(const Slice *parts, size_t count) {
  Hasher hasher;
  hasher_begin(&hasher);
  for (size_t i = 0; i < count; i++)
    hasher_add(&hasher, parts[i]);
  return hasher_end(&hasher);
}

Digest digest_of(Slice part) {
  return digest_of_parts(&part, 1);
}
