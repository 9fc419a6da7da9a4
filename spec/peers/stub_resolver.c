// A getaddrinfo to preload, which asks no name server. It adds each name to the file $LOOKUPS. Names that begin with
// "missing" do not exist, those with "slow" wait for the file $RELEASE, and all others are 127.0.0.1.
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef int Lookup(const char *, const char *, const struct addrinfo *, struct addrinfo **);

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
  Lookup *real = (Lookup *)dlsym(RTLD_NEXT, "getaddrinfo");
  const char *lookups = getenv("LOOKUPS"), *release = getenv("RELEASE");
  if (!name || !strstr(name, ".test") || !lookups || !release)
    return real(name, service, hints, found);
  FILE *file = fopen(lookups, "ae");
  if (!file || fprintf(file, "%s\n", name) < 0 || fclose(file) != 0)
    abort();
  if (strncmp(name, "missing", strlen("missing")) == 0)
    return EAI_NONAME;
  while (strncmp(name, "slow", strlen("slow")) == 0 && access(release, F_OK) != 0)
    usleep(5000);
  return real("127.0.0.1", service, hints, found);
}
