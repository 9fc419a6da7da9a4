// Listening sockets.
#pragma once

#include "base/buffer.h"

// Listens on "host:port" or "[host]:port", and appends the address that was bound to `out`. On failure returns -1 and
// appends the reason. It may block to look a name up.
int listener_open(Slice address, Buffer *out);
