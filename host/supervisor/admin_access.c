/* Reads a request's peer address, Host and bearer token. */
#include "supervisor/admin_access.h"

#include <arpa/inet.h>
#include <strings.h>

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include "base/memory.h"
#include "base/slice.h"

static bool is_loopback_v4(const void *address)
{
    return *(const unsigned char *)address == IN_LOOPBACKNET;
}

static bool is_loopback_v6(const struct in6_addr *address)
{
    return IN6_IS_ADDR_LOOPBACK(address) ||
           (IN6_IS_ADDR_V4MAPPED(address) && is_loopback_v4(address->s6_addr + 12));
}

static bool peer_is_loopback(const struct sockaddr *peer)
{
    if (peer->sa_family == AF_INET) {
        return is_loopback_v4(&((const struct sockaddr_in *)peer)->sin_addr);
    }
    return peer->sa_family == AF_INET6 &&
           is_loopback_v6(&((const struct sockaddr_in6 *)peer)->sin6_addr);
}

static bool host_is_local(const char *host)
{
    bool is_v6 = host[0] == '[';
    char *name = memory_printf("%.*s", (int)strcspn(host + is_v6, is_v6 ? "]" : ":"), host + is_v6);
    struct in6_addr address;
    bool is_local = is_v6
                        ? inet_pton(AF_INET6, name, &address) == 1 && is_loopback_v6(&address)
                        : strcasecmp(name, "localhost") == 0 ||
                              (inet_pton(AF_INET, name, &address) == 1 && is_loopback_v4(&address));
    free(name);
    return is_local;
}

/* Digests have one length, so the time that this takes says nothing of the token. */
static bool has_token(const char *authorization, const char *token)
{
    const struct slice scheme = SLICE("Bearer ");
    if (strncasecmp(authorization, scheme.data, scheme.size) != 0) {
        return false;
    }
    const char *given = authorization + scheme.size;
    given += strspn(given, " ");
    unsigned char digests[2][SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)given, strlen(given), digests[0]);
    SHA256((const unsigned char *)token, strlen(token), digests[1]);
    return CRYPTO_memcmp(digests[0], digests[1], SHA256_DIGEST_LENGTH) == 0;
}

bool admin_access_is_proxy_header(const char *name)
{
    return strncasecmp(name, "X-Forwarded-", strlen("X-Forwarded-")) == 0 ||
           strcasecmp(name, "Forwarded") == 0 || strcasecmp(name, "X-Real-IP") == 0 ||
           strcasecmp(name, "Via") == 0;
}

bool admin_access_is_trusted(const struct admin_caller *caller, const char *token)
{
    return (token && caller->authorization && has_token(caller->authorization, token)) ||
           (peer_is_loopback(caller->peer) && !caller->is_proxied && caller->host &&
            host_is_local(caller->host));
}
