// Watches libcurl's sockets on a loop, also while they lie idle between transfers.
#pragma once

#include "base/loop.h"

#include <curl/curl.h>

typedef struct Sockets Sockets;
struct Sockets {
  // Set by the owner; the rest starts zeroed.
  Loop *loop;
  void (*on_ready)(Sockets *sockets, curl_socket_t socket, int curl_events);

  struct Watch **watches; // by descriptor
  size_t capacity;
};

// `what` is a CURL_POLL_ value. With `in_use`, CURL_POLL_REMOVE means a paused transfer and not an idle connection.
void sockets_watch(Sockets *sockets, curl_socket_t socket, int what, bool in_use);

// For CURLOPT_OPENSOCKETFUNCTION and CURLOPT_CLOSESOCKETFUNCTION; their data is the Sockets.
curl_socket_t sockets_open(void *sockets, curlsocktype purpose, struct curl_sockaddr *address);
int sockets_close(void *sockets, curl_socket_t socket);

// Every socket has been closed.
void sockets_free(Sockets *sockets);
