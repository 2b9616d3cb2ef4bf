/* A table of entries, and a list of them by last use. An expired entry goes when it is next asked
 * for, or in its turn to make room. */
#include "vm/cache.h"

#include "base/list.h"
#include "base/memory.h"
#include "base/table.h"

struct cache_entry {
    struct table_node node;
    struct list link;
    int64_t set_ms;
    int64_t ttl_ms;
    struct slice value;
    char bytes[]; /* The key, then the value. */
};

struct cache {
    struct cache_limits limits;
    struct table entries;
    struct list by_use; /* The most recent last. */
    size_t bytes;
};

static struct cache_entry *entry_of(const struct list *link)
{
    return CONTAINER_OF(link, struct cache_entry, link);
}

static size_t entry_bytes(struct slice key, struct slice value)
{
    return sizeof(struct cache_entry) + key.size + value.size;
}

static struct cache_entry *cache_find(const struct cache *cache, struct slice key)
{
    struct table_node *node = table_find(&cache->entries, key);
    return node ? CONTAINER_OF(node, struct cache_entry, node) : NULL;
}

static bool cache_has_expired(const struct cache *cache, const struct cache_entry *entry,
                              int64_t now_ms)
{
    int64_t ttl_ms = entry->ttl_ms > 0 ? entry->ttl_ms : cache->limits.ttl_ms;
    return ttl_ms > 0 && now_ms - entry->set_ms >= ttl_ms;
}

static void cache_drop(struct cache *cache, struct cache_entry *entry)
{
    cache->bytes -= entry_bytes(entry->node.key, entry->value);
    table_remove(&cache->entries, &entry->node);
    list_remove(&entry->link);
    free(entry);
}

static void cache_trim(struct cache *cache)
{
    while (cache->entries.count > cache->limits.entries || cache->bytes > cache->limits.bytes) {
        cache_drop(cache, entry_of(list_shift(&cache->by_use)));
    }
}

struct cache *cache_new(void)
{
    struct cache *cache = memory_zeroed(1, sizeof *cache);
    list_init(&cache->by_use);
    return cache;
}

void cache_free(struct cache *cache)
{
    LIST_EACH (link, &cache->by_use) {
        free(entry_of(link));
    }
    table_free(&cache->entries);
    free(cache);
}

void cache_limit(struct cache *cache, const struct cache_limits *limits, int64_t now_ms)
{
    if (limits->ttl_ms != cache->limits.ttl_ms) { /* A longer one must revive nothing. */
        LIST_EACH (link, &cache->by_use) {
            if (cache_has_expired(cache, entry_of(link), now_ms)) {
                cache_drop(cache, entry_of(link));
            }
        }
    }
    cache->limits = *limits;
    cache_trim(cache);
}

struct slice cache_get(struct cache *cache, struct slice key, int64_t now_ms)
{
    struct cache_entry *entry = cache_find(cache, key);
    if (entry == NULL) {
        return SLICE_NULL;
    }
    if (cache_has_expired(cache, entry, now_ms)) {
        cache_drop(cache, entry);
        return SLICE_NULL;
    }
    list_remove(&entry->link);
    list_append(&cache->by_use, &entry->link);
    return entry->value;
}

bool cache_set(struct cache *cache, struct slice key, struct slice value, int64_t ttl_ms,
               int64_t now_ms, struct error *err)
{
    cache_delete(cache, key);
    size_t bytes = entry_bytes(key, value);
    if (bytes > cache->limits.bytes) {
        return FAIL(err, ERROR_TOO_LARGE,
                    "the entry needs %zu bytes, and the cache holds %zu; raise its max_bytes",
                    bytes, cache->limits.bytes);
    }
    struct cache_entry *entry = memory_alloc(bytes);
    *entry = (struct cache_entry){.set_ms = now_ms, .ttl_ms = ttl_ms};
    char *memory = entry->bytes;
    table_insert(&cache->entries, &entry->node, slice_copy(key, &memory));
    entry->value = slice_copy(value, &memory);
    list_append(&cache->by_use, &entry->link);
    cache->bytes += bytes;
    cache_trim(cache);
    return true;
}

void cache_delete(struct cache *cache, struct slice key)
{
    struct cache_entry *entry = cache_find(cache, key);
    if (entry) {
        cache_drop(cache, entry);
    }
}
