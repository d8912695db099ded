/* Preloaded into outboxd: looking up stuck.invalid never returns, as with a name server that has gone. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **found) {
    if (name && strcmp(name, "stuck.invalid") == 0) {
        fputs("the lookup is stuck\n", stderr);
        for (;;)
            pause();
    }
    __typeof__(&getaddrinfo) real = dlsym(RTLD_NEXT, "getaddrinfo");
    return real(name, service, hints, found);
}
