// Watches a call at work, for `moongate call --explain`. An observed call bypasses the cache.
#pragma once

#include "mapping/plan.h"

// Secrets and mapped header values are masked.
typedef struct ObservedRequest {
  Slice remote;
  Slice method;
  Slice url;
  Slice tool; // absent for HTTP
  Fields headers;
  Slice body; // may be absent; a tool's arguments
} ObservedRequest;

// Each attempt gives a request, a reply if one came, and then the plan's steps.
typedef struct CallObserver CallObserver;
struct CallObserver {
  void (*request)(CallObserver *observer, const ObservedRequest *request);
  void (*reply)(CallObserver *observer, int status, Nanos elapsed);
  PlanObserver plan;
};

// An observer that writes down what it sees. Each event is a JSON object, whose "event" is one of
//
//   "request"  with remote, method, url, tool, headers (a list of { name, value }) and body
//   "reply"    with status and seconds
//   "step"     with source, fromHeader, output, failed, and value (JSON text) unless it is missing
typedef struct Transcript {
  CallObserver observer;
  Buffer events; // joined by commas
} Transcript;

void transcript_init(Transcript *transcript);
