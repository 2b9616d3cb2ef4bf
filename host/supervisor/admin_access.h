/* Decides who may read text that could come from a payload. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

/* What a request says of where it comes from. A header that it lacks is NULL. */
struct admin_caller {
    const struct sockaddr *peer;
    const char *host;
    const char *authorization;
    bool is_proxied;
};

/* True for the name of a header that a proxy adds. */
bool admin_access_is_proxy_header(const char *name);

/* True if the caller has `token`, which may be NULL, or is a program on this machine that asked for
 * this machine by name. A web page that has pointed its own name at 127.0.0.1 is neither. */
bool admin_access_is_trusted(const struct admin_caller *caller, const char *token);
