// Passing on an upstream's own words, which may repeat the secrets that it was sent.
#pragma once

#include "base/buffer.h"

// Appends `text` with "***" for each stretch that shows one of `secrets`, or what follows a secret's scheme (the token
// of "Bearer token"). Empty and absent secrets hide nothing.
void mask_append(Buffer *out, Slice text, const Slice *secrets, size_t count);
