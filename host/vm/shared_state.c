/* Owns a worker's bus, its connections, and its caches by name. */
#include "vm/shared_state.h"

#include "base/memory.h"
#include "base/table.h"

struct shared_state {
    struct bus *bus;
    struct http_pool *http;
    struct redis_pool *redis;
    struct table caches;
};

struct named_cache {
    struct table_node node;
    struct cache *cache;
    char name[];
};

struct shared_state *shared_state_new(void)
{
    struct shared_state *shared_state = memory_zeroed(1, sizeof *shared_state);
    shared_state->bus = bus_new();
    return shared_state;
}

void shared_state_free(struct shared_state *shared_state)
{
    for (struct table_node *node = table_next(&shared_state->caches, NULL); node;) {
        struct named_cache *named = CONTAINER_OF(node, struct named_cache, node);
        node = table_next(&shared_state->caches, node);
        cache_free(named->cache);
        free(named);
    }
    table_free(&shared_state->caches);
    if (shared_state->http) {
        http_pool_free(shared_state->http);
    }
    if (shared_state->redis) {
        redis_pool_free(shared_state->redis);
    }
    bus_free(shared_state->bus);
    free(shared_state);
}

struct bus *shared_state_bus(const struct shared_state *shared_state)
{
    return shared_state->bus;
}

struct http_pool *shared_state_http(struct shared_state *shared_state, struct loop *loop)
{
    if (shared_state->http == NULL) {
        shared_state->http = http_pool_new(loop);
    }
    return shared_state->http;
}

struct redis_pool *shared_state_redis(struct shared_state *shared_state, struct loop *loop)
{
    if (shared_state->redis == NULL) {
        shared_state->redis = redis_pool_new(loop);
    }
    return shared_state->redis;
}

struct cache *shared_state_cache(struct shared_state *shared_state, struct slice name)
{
    struct table_node *node = table_find(&shared_state->caches, name);
    if (node) {
        return CONTAINER_OF(node, struct named_cache, node)->cache;
    }
    if (shared_state->caches.count == SHARED_STATE_CACHES_MAX) {
        return NULL;
    }
    struct named_cache *named = memory_alloc(sizeof *named + name.size);
    named->cache = cache_new();
    table_insert(&shared_state->caches, &named->node, slice_copy(name, &(char *){named->name}));
    return named->cache;
}
