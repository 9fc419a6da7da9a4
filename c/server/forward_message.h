// What a forwarded request and its reply look like on the other side.
#pragma once

#include "server/forward.h"

// The upstream's URL, in the exchange's arena. Otherwise returns an absent slice and sets `*failure`.
Slice forward_url(const Forward *forward, Exchange *exchange, Result **failure);

Fields forward_request_headers(const Forward *forward, Exchange *exchange);

// Adds the upstream's headers to the exchange's reply. Returns the length of the body, or -1 if that is not certain.
int64_t forward_reply_headers(Fields headers, Exchange *exchange);
