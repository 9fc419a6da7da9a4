// The store of secrets: files under a folder, "env:NAME", and OAuth tokens. One per generation.
#pragma once

#include "remote/call.h"

// A replaced file must take effect within a second. It is read again after the first of these times, and a key that was
// made from it may be used for the second.
#define RESOURCES_KEPT_FOR (500 * NANOS_MILLISECOND)
#define RESOURCES_KEY_LIFETIME (400 * NANOS_MILLISECOND)

typedef struct OAuthClient OAuthClient;

typedef struct Resource {
  Slice value;        // less a byte-order mark and surrounding white space; absent for an OAuth client
  Digest digest;      // stands for it in keys
  bool one_line;      // it holds no control character, so it can be sent
  OAuthClient *oauth; // where its tokens come from, or NULL
} Resource;

// A resource's name. Errors show `shown`, since `text` may hold part of an input.
typedef struct ResourceName {
  Slice text;
  Digest key; // digest_of(text)
  Slice shown;
} ResourceName;

static inline ResourceName resource_named(Slice text) {
  return (ResourceName){text, digest_of(text), text};
}

bool resource_is_variable(Slice name);

Resources *resources_create(const CallServices *services);
void resources_set_folder(Resources *resources, Slice folder);

// Fixes a resource's value, in place of any file: for moongate.testing.
void resources_override(Resources *resources, Slice name, Slice value);
// Makes `name` stand for the client's tokens, unless it is overridden.
void resources_add_oauth(Resources *resources, Slice name, OAuthClient *client, Digest identity);

// Notes that the config names this resource outright, for a purpose of its own.
void resources_reserve(Resources *resources, Slice name);
bool resources_is_reserved(const Resources *resources, const ResourceName *name);

// Whether there is anywhere to look for it.
bool resources_cover(const Resources *resources, Slice name);

// Valid until the next call. A replaced file is seen within a second. Otherwise returns NULL and sets `*failure` to a
// FAILURE_CREDENTIAL.
const Resource *resources_find(Resources *resources, const ResourceName *name, Result **failure);
// The same for one that is to be sent, and so may not hold a line break.
const Resource *resources_find_sendable(Resources *resources, const ResourceName *name, Result **failure);

// The value of a file or a variable, or an absent slice and `*failure`.
Slice resources_read(Resources *resources, Slice name, Result **failure);
