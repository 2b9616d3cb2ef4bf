/* The module `neap.host.crypto`: OpenSSL's digests and random bytes, and base64. */
#include <limits.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/rand.h>

#include "base/base64.h"
#include "vm/bind/bindings.h"

static int module_hmac(lua_State *L)
{
    const char *digest = luaL_checkstring(L, 1);
    struct slice key = vm_check_slice(L, 2);
    struct slice message = vm_check_slice(L, 3);
    unsigned char mac[EVP_MAX_MD_SIZE];
    size_t size = 0;
    if (!EVP_Q_mac(NULL, "HMAC", NULL, digest, NULL, key.data, key.size,
                   (const unsigned char *)message.data, message.size, mac, sizeof mac, &size)) {
        return luaL_error(L, "OpenSSL refuses an HMAC with %s; check its configuration", digest);
    }
    lua_pushlstring(L, (const char *)mac, size);
    return 1;
}

static int module_sha256(lua_State *L)
{
    struct slice message = vm_check_slice(L, 1);
    unsigned char hash[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    if (!EVP_Digest(message.data, message.size, hash, &size, EVP_sha256(), NULL)) {
        return luaL_error(L, "OpenSSL refuses SHA-256; check its configuration");
    }
    lua_pushlstring(L, (const char *)hash, size);
    return 1;
}

static int module_equal(lua_State *L)
{
    struct slice a = vm_check_slice(L, 1);
    struct slice b = vm_check_slice(L, 2);
    lua_pushboolean(L, a.size == b.size && CRYPTO_memcmp(a.data, b.data, a.size) == 0);
    return 1;
}

static int module_random(lua_State *L)
{
    lua_Integer size = luaL_checkinteger(L, 1);
    luaL_argcheck(L, size >= 0 && size <= INT_MAX, 1, "not a size");
    void *bytes = lua_newuserdata(L, (size_t)size);
    if (RAND_bytes(bytes, (int)size) != 1) {
        return luaL_error(L, "OpenSSL has no random bytes; check its configuration");
    }
    lua_pushlstring(L, bytes, (size_t)size);
    return 1;
}

static int module_base64_encode(lua_State *L)
{
    struct slice bytes = vm_check_slice(L, 1);
    struct buffer *text = &vm_scratch(L)->text;
    text->size = 0;
    base64_encode(text, bytes);
    vm_push_slice(L, buffer_slice(text));
    return 1;
}

static int module_base64_decode(lua_State *L)
{
    struct slice text = vm_check_slice(L, 1);
    struct buffer *bytes = &vm_scratch(L)->text;
    bytes->size = 0;
    vm_push_slice(L, base64_decode(bytes, text) ? buffer_slice(bytes) : SLICE_NULL);
    return 1;
}

int lua_crypto_open(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"hmac", module_hmac},
        {"sha256", module_sha256},
        {"equal", module_equal},
        {"random", module_random},
        {"base64_encode", module_base64_encode},
        {"base64_decode", module_base64_decode},
        {NULL, NULL},
    };
    vm_push_module(L, functions);
    return 1;
}
