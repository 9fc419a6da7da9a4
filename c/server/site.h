// One generation's routes, and all that happens to every request around them: ids, CORS, deadlines, logs and metrics.
#pragma once

#include "base/meter.h"
#include "server/exchange.h"

// Embedded in whatever serves it, and lives as long as the generation.
struct Route {
  Slice method;
  Slice path;    // with {name} and {name...}
  int status;    // of success; 0 for the default
  Nanos timeout; // 0 for the server's
  // Answers the exchange now, or awaits something on its `pending` and answers later.
  void (*serve)(const Route *route, Exchange *exchange);
  // Set by site_add.
  Slice pattern;
  Meter *meter;
};

typedef struct SiteSettings {
  bool access_log;
  const Slice *origins;
  size_t origin_count;
  const Slice *trusted_proxies; // each has passed site_is_network
  size_t trusted_proxy_count;
} SiteSettings;

// It lives as long as `services->generation`.
Site *site_create(const CallServices *services);
// Copies the settings.
void site_configure(Site *site, const SiteSettings *settings);
// Whether `text` is an address, or a network such as 10.0.0.0/8.
bool site_is_network(Slice text);

// The path is well formed. Returns NULL, or the earlier route that this one cannot be told apart from.
const Route *site_add(Site *site, Route *route);

void site_serve(Site *site, Exchange *exchange);
// Answers a request that could not be read with `failure`, which is released.
void site_refuse(Site *site, Exchange *exchange, Result *failure);
// Stops the route of an unanswered exchange, and answers 503 or cuts its stream short.
void site_abort(Exchange *exchange);
// The client of an unanswered exchange has gone. It may be said more than once.
void site_client_left(Exchange *exchange);
