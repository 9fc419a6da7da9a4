#include "server/tls.h"

#include "base/memory.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>

struct ServerTls {
  SSL_CTX *context;
};

static void configure(SSL_CTX *context) {
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20");
  // A request frames itself, so one that is cut short is noticed without the peer's farewell.
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(context,
                   SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_read_ahead(context, 1);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF); // tickets resume sessions with no shared state
  SSL_CTX_set_default_passwd_cb_userdata(context, "");         // else an encrypted key prompts on the terminal
}

static const char *first_error(void) {
  unsigned long error = ERR_peek_error();
  const char *reason = ERR_SYSTEM_ERROR(error) ? strerror(ERR_GET_REASON(error)) : ERR_reason_error_string(error);
  return reason ? reason : "unknown error";
}

static bool load_files(SSL_CTX *context, const char *cert_path, const char *key_path, Buffer *problem) {
  if (SSL_CTX_use_certificate_chain_file(context, cert_path) != 1) {
    buffer_printf(problem, "cannot use the certificate %s (%s); give a PEM file", cert_path, first_error());
    return false;
  }
  if (SSL_CTX_use_PrivateKey_file(context, key_path, SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    buffer_printf(problem, "cannot use the key %s (%s); give the certificate's own key, as PEM with no passphrase",
                  key_path, first_error());
    return false;
  }
  return true;
}

ServerTls *server_tls_load(const char *cert_path, const char *key_path, Buffer *problem) {
  ERR_clear_error();
  SSL_CTX *context = SSL_CTX_new(TLS_server_method());
  ServerTls *tls = NULL;
  if (context)
    configure(context);
  else
    buffer_printf(problem, "cannot set TLS up (%s)", first_error());
  if (context && load_files(context, cert_path, key_path, problem)) {
    tls = memory_alloc(sizeof *tls);
    tls->context = context;
  } else {
    SSL_CTX_free(context);
  }
  ERR_clear_error();
  return tls;
}

void server_tls_release(ServerTls *tls) {
  if (tls)
    SSL_CTX_free(tls->context);
  free(tls);
}

SSL *tls_accept(ServerTls *tls, int descriptor) {
  SSL *state = SSL_new(tls->context);
  if (!state || SSL_set_fd(state, descriptor) != 1) {
    SSL_free(state);
    return NULL;
  }
  SSL_set_accept_state(state);
  return state;
}
