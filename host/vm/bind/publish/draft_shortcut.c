/* Writes the usual message straight from the script's table. Going by a request and a draft costs
 * more than all the rest of an emit. A test holds the two ways equal. */
#include "base/random.h"
#include "base/text.h"
#include "vm/bind/bindings.h"
#include "vm/bind/json/json.h"
#include "vm/bind/proto/proto.h"
#include "vm/bind/publish/draft.h"

enum { TOPIC = 1, MESSAGE, RECEIVED, DATA }; /* Indexes on the stack. */

/* The options that the shortcut knows, apart from `data`. */
struct options {
    struct slice type;
    struct slice schema;
    struct slice key;
    struct slice id;
    struct slice source;
    struct slice subject;
};

static struct slice *options_find(struct options *options, struct slice name)
{
    return slice_equal(name, SLICE("type"))      ? &options->type
           : slice_equal(name, SLICE("schema"))  ? &options->schema
           : slice_equal(name, SLICE("key"))     ? &options->key
           : slice_equal(name, SLICE("id"))      ? &options->id
           : slice_equal(name, SLICE("source"))  ? &options->source
           : slice_equal(name, SLICE("subject")) ? &options->subject
                                                 : NULL;
}

/* Each must be text, and not empty. Leaves `data` at its index. */
static bool options_read(lua_State *L, struct options *options)
{
    lua_settop(L, RECEIVED);
    lua_pushnil(L);
    for (lua_pushnil(L); lua_next(L, MESSAGE) != 0;) {
        struct slice name = vm_to_slice(L, -2);
        if (slice_equal(name, SLICE("data"))) {
            lua_replace(L, DATA);
            continue;
        }
        struct slice *option = options_find(options, name);
        struct slice text = vm_to_slice(L, -1);
        if (option == NULL || text.size == 0) {
            return false;
        }
        *option = text;
        lua_pop(L, 1);
    }
    return true;
}

static void add_text(struct buffer *attributes, struct slice name, struct slice text)
{
    attributes_append(attributes,
                      &(struct attribute){.name = name, .kind = ATTRIBUTE_STRING, .bytes = text});
}

static bool read_proto(lua_State *L, struct scratch *scratch, struct slice schema,
                       struct cloudevent *event)
{
    struct generation *generation = vm_generation(L);
    struct buffer *text = &scratch->text;
    const struct schema_message *message = schema_find_message(generation->schemas, schema);
    if (message == NULL || !slice_equal(message->name, schema) || lua_isnil(L, DATA)) {
        return false;
    }
    struct proto_type type = {generation->schemas, message, PROTO_STYLE_LUA};
    struct error ignored;
    if (!lua_proto_append(L, type, DATA, text, &ignored)) {
        return false;
    }
    size_t data_bytes = text->size;
    buffer_append(text, SLICE("type.googleapis.com/"));
    buffer_append(text, schema);
    event->data_kind = DATA_PROTO;
    event->data = (struct slice){text->data, data_bytes};
    event->type_url = buffer_from(text, data_bytes);
    add_text(&scratch->attributes, SLICE("datacontenttype"), SLICE("application/protobuf"));
    add_text(&scratch->attributes, SLICE("dataschema"), schema);
    return true;
}

static bool read_data(lua_State *L, struct scratch *scratch, struct slice schema,
                      struct cloudevent *event)
{
    scratch->text.size = 0;
    if (schema.data) {
        return read_proto(L, scratch, schema, event);
    }
    if (lua_isnil(L, DATA)) {
        return true;
    }
    struct slice content_type = SLICE("application/json");
    struct error ignored;
    if (lua_type(L, DATA) == LUA_TSTRING) {
        event->data = vm_to_slice(L, DATA);
        bool is_text = text_is_utf8(event->data);
        event->data_kind = is_text ? DATA_TEXT : DATA_BINARY;
        content_type = is_text ? SLICE("text/plain") : SLICE("application/octet-stream");
    } else if (lua_event_append_json(L, DATA, RECEIVED, &scratch->text, &ignored)) {
        event->data = buffer_slice(&scratch->text);
        event->data_kind = DATA_JSON;
    } else {
        return false;
    }
    add_text(&scratch->attributes, SLICE("datacontenttype"), content_type);
    return true;
}

/* Carries the trace on, in whichever of the two places the handled event has it. */
static bool carry_trace(struct scratch *scratch, const struct lua_event *received)
{
    const struct slice names[] = {SLICE("traceparent"), SLICE("tracestate")};
    struct attribute found;
    for (size_t i = 0;
         i < COUNT_OF(names) && attributes_find(received->event.attributes, names[i], &found);
         i++) {
        if (found.kind != ATTRIBUTE_STRING) {
            return false;
        }
        add_text(&scratch->attributes, names[i], found.bytes);
    }
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct slice value = headers_find(received->headers, names[i]);
        if (value.data == NULL) {
            break;
        }
        headers_append(&scratch->headers, names[i], value);
    }
    return true;
}

struct write *draft_shortcut(lua_State *L, struct slice *id)
{
    struct generation *generation = vm_generation(L);
    struct scratch *scratch = vm_scratch(L);
    const struct settings *settings = generation->runtime->settings;
    struct slice topic = vm_to_slice(L, TOPIC);
    struct options options = {.source = slice_of(settings->source)};
    struct error ignored;
    if (!lua_istable(L, MESSAGE) || !options_read(L, &options) ||
        !topic_name_check(topic, &ignored)) {
        return NULL;
    }
    struct message message = {
        .topic = topic.data,
        .writing.codec = &codec_ce_protobuf,
        .event = {.source = options.source, .specversion = SLICE("1.0"), .type = options.type},
        .partition = PARTITION_ANY,
    };
    scratch->attributes.size = 0;
    scratch->headers.size = 0;
    attributes_append(&scratch->attributes,
                      &(struct attribute){
                          .name = SLICE("time"),
                          .kind = ATTRIBUTE_TIMESTAMP,
                          .time = timestamp_from_ms(loop_wall_ms(generation->runtime->loop)),
                      });
    if (!read_data(L, scratch, options.schema, &message.event)) {
        return NULL;
    }
    if (options.subject.data) {
        add_text(&scratch->attributes, SLICE("subject"), options.subject);
    }
    const struct lua_event *received = lua_event_test(L, RECEIVED);
    if (received && !carry_trace(scratch, received)) {
        return NULL;
    }
    if (options.id.data == NULL) {
        random_uuid(scratch->uuid);
        options.id = (struct slice){scratch->uuid, sizeof scratch->uuid};
    }
    if (id) {
        *id = options.id;
    }
    message.event.id = options.id;
    message.event.attributes = buffer_slice(&scratch->attributes);
    message.key = options.key.data ? options.key : options.id;
    message.headers = buffer_slice(&scratch->headers);
    return message_write_new(&message, settings, &scratch->message, &ignored);
}
