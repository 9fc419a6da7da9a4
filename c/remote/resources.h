// The store of secrets: files under a folder, "env:NAME", and OAuth tokens.
#pragma once

#include "remote/call.h"

Resources *resources_create(const CallServices *services);

// Fixes a resource's value, in place of any file: for moongate.testing.
void resources_override(Resources *resources, Slice name, Slice value);

// A file's or a variable's value, less surrounding white space, valid until the next call. A replaced file is seen
// within a second. Otherwise returns an absent slice and sets `*failure` to a FAILURE_CREDENTIAL.
Slice resources_read(Resources *resources, Slice name, Result **failure);

// Any resource's value as a JSON string, fetching a token if it is an OAuth client's.
Result *resources_get(Resources *resources, Slice name, const Call *call, Pending *pending);
