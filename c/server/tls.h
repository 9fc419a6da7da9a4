// The TLS side of a listener; server.h has how it is loaded.
#pragma once

#include "server/server.h"

#include <openssl/types.h>

// The TLS state of a new connection, which keeps what it needs of `tls` alive. NULL on failure.
SSL *tls_accept(ServerTls *tls, int descriptor);
