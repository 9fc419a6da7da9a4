// Passes a request on to an upstream and streams the reply back, with back-pressure.
#pragma once

#include "server/exchange.h"

typedef struct Forward {
  Slice url;      // its path may have {name} and {name...}
  Fields params;  // a value for each of those
  Fields headers; // added, replacing the client's of the same name
  const Slice *keep;
  size_t keep_count;
  Field secret_query; // a credential that goes in the query; its name is absent if there is none
  TransportOptions options;
  Nanos timeout; // for the reply's head; 0 for the route's deadline
  Nanos idle_timeout;
} Forward;

// Answers the exchange, now or later. What `forward` points to lives as long as the exchange: in its arena, say.
void forward_serve(const Forward *forward, const CallServices *services, Exchange *exchange);
