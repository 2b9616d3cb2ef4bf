/* Finds the import statements of `.proto` files, and the file that each one means. */
#include "format/protobuf/protoc_sources.h"

#include <ctype.h>
#include <limits.h>
#include <stdint.h>

#include "base/memory.h"

/* How far an import has to reach. The nearest match wins. */
enum {
    REACH_FOLDER,
    REACH_ABOVE, /* Plus how far above. */
    REACH_WITHIN = REACH_ABOVE + 2 * PATH_MAX,
    REACH_OTHER_FOLDER,
    REACH_WITHIN_OTHER,
    REACH_SELF,
    REACH_NONE,
};

/* Joins two paths, and works out "." and ".." without asking the file system. */
static char *path_join(const char *first, struct slice second)
{
    char *joined = memory_printf("%s/%.*s", first, SLICE_ARGS(second));
    struct buffer path = {0};
    char *rest = joined;
    for (const char *part; (part = strsep(&rest, "/"));) {
        if (strcmp(part, "..") == 0) {
            const char *slash = strrchr(buffer_string(&path), '/');
            path.size = slash ? (size_t)(slash - path.data) : 0;
        } else if (part[0] != '\0' && strcmp(part, ".") != 0) {
            buffer_printf(&path, "/%s", part);
        }
    }
    free(joined);
    buffer_string(&path);
    return path.data;
}

static void text_normalize(struct buffer *out, struct slice text)
{
    const struct slice mark = SLICE("\xEF\xBB\xBF");
    for (size_t i = slice_starts_with(text, mark) ? mark.size : 0; i < text.size; i++) {
        if (text.data[i] != '\r' || i + 1 == text.size || text.data[i + 1] != '\n') {
            buffer_append_byte(out, text.data[i]);
        }
    }
    buffer_string(out);
}

void protoc_sources_init(struct protoc_sources *sources, const struct proto_file *files,
                         size_t file_count)
{
    *sources =
        (struct protoc_sources){memory_zeroed(file_count, sizeof *sources->items), file_count};
    struct table texts = {0};
    for (size_t i = 0; i < file_count; i++) {
        struct protoc_source *source = &sources->items[i];
        source->file = &files[i];
        source->folder = path_join(files[i].folder, SLICE(""));
        source->path = path_join(source->folder, slice_of(files[i].name));
        source->original = source;
        text_normalize(&source->text, buffer_slice(&files[i].text));

        const char *own = strstr(source->path + strlen(source->folder), "/" PROTOC_OWN_PATH);
        source->alias = own ? memory_strdup(own + 1) : memory_printf("<%zu>", i);
        struct table_node *same = table_find(&texts, buffer_slice(&source->text));
        if (same && !own) {
            source->original = CONTAINER_OF(same, struct protoc_source, node);
        } else if (same == NULL) {
            table_insert(&texts, &source->node, buffer_slice(&source->text));
        }
    }
    table_free(&texts);
}

void protoc_sources_free(struct protoc_sources *sources)
{
    for (size_t i = 0; i < sources->count; i++) {
        buffer_free(&sources->items[i].text);
        free(sources->items[i].folder);
        free(sources->items[i].path);
        free(sources->items[i].alias);
    }
    free(sources->items);
}

/* `wanted` begins with a slash. It matches the end of a path, and what is left is the root. */
static size_t import_reach(const struct protoc_source *from, const struct protoc_source *to,
                           const char *wanted)
{
    size_t root = strlen(to->path) - strlen(wanted);
    if (strlen(wanted) > strlen(to->path) || strcmp(to->path + root, wanted) != 0) {
        return REACH_NONE;
    }
    if (to->original == from->original) {
        return REACH_SELF;
    }
    bool is_from_folder = root == strlen(to->folder);
    if (strcmp(from->file->folder, to->file->folder) != 0) {
        return is_from_folder ? REACH_OTHER_FOLDER : REACH_WITHIN_OTHER;
    }
    if (is_from_folder) {
        return REACH_FOLDER;
    }
    bool is_above = strncmp(from->path, to->path, root + 1) == 0;
    return is_above ? REACH_ABOVE + strlen(from->path) - root : REACH_WITHIN;
}

/* Returns the alias of the file that `name` means, or NULL. */
static const char *import_resolve(const struct protoc_sources *sources,
                                  const struct protoc_source *from, struct slice name,
                                  struct error *err)
{
    bool is_relative =
        slice_starts_with(name, SLICE("./")) || slice_starts_with(name, SLICE("../"));
    char *beside = path_join(from->path, SLICE(".."));
    char *wanted = path_join(is_relative ? beside : "", name);
    const struct protoc_source *best = NULL;
    const struct protoc_source *rival = NULL;
    size_t best_reach = REACH_NONE;
    for (size_t i = 0; wanted[0] != '\0' && i < sources->count; i++) {
        const struct protoc_source *to = &sources->items[i];
        size_t reach = is_relative && strcmp(to->path, wanted) != 0
                           ? REACH_NONE
                           : import_reach(from, to, wanted);
        if (reach < best_reach) {
            best = to;
            best_reach = reach;
            rival = NULL;
        } else if (best && reach == best_reach && to->original != best->original) {
            rival = to;
        }
    }
    free(wanted);
    free(beside);
    if (best == NULL) {
        error_set(err, ERROR_INVALID,
                  "cannot find the import \"%.*s\"; check its path, or copy it into the folder",
                  SLICE_ARGS(name));
    } else if (rival) {
        error_set(err, ERROR_INVALID,
                  "the import \"%.*s\" could be %s or %s; give more of its path", SLICE_ARGS(name),
                  best->file->label, rival->file->label);
    }
    return best && !rival ? best->original->alias : NULL;
}

/* Skips white space and comments. The text ends in a NUL. */
static const char *token_start(const char *at)
{
    for (;;) {
        at += strspn(at, " \t\r\n\v\f");
        if (strncmp(at, "//", 2) == 0) {
            at = strchrnul(at, '\n');
        } else if (strncmp(at, "/*", 2) == 0) {
            const char *end = strstr(at + 2, "*/");
            at = end ? end + 2 : at + strlen(at);
        } else {
            return at;
        }
    }
}

/* The next word, quoted string or other byte after `previous`. Empty at the end. */
static struct slice token_after(struct slice previous)
{
    const char *start = token_start(previous.data + previous.size);
    const char *end = start;
    if (*start == '"' || *start == '\'') {
        for (end++; *end != '\0' && *end != '\n' && *end != *start; end++) {
            end += end[0] == '\\' && end[1] != '\0';
        }
        end += *end == *start;
    } else {
        while (isalnum((unsigned char)*end) || *end == '_') {
            end++;
        }
        end += end == start && *end != '\0';
    }
    return (struct slice){start, (size_t)(end - start)};
}

/* The quoted path, if `token` begins an import statement. Otherwise null. */
static struct slice token_import_path(struct slice token)
{
    if (!slice_equal(token, SLICE("import"))) {
        return SLICE_NULL;
    }
    token = token_after(token);
    if (slice_equal(token, SLICE("public")) || slice_equal(token, SLICE("weak"))) {
        token = token_after(token);
    }
    bool is_quoted = token.size >= 2 && (token.data[0] == '"' || token.data[0] == '\'') &&
                     token.data[token.size - 1] == token.data[0];
    return is_quoted ? token : SLICE_NULL;
}

/* Puts the place of `at` before the error, and yields false. */
static bool source_fail_at(const struct protoc_source *source, const char *at, struct error *err)
{
    size_t line = 1;
    size_t column = 1;
    for (const char *byte = source->text.data; byte < at; byte++) {
        line += *byte == '\n';
        column = *byte == '\n' ? 1 : column + 1;
    }
    error_wrap(err, "%s:%zu:%zu", source->file->label, line, column);
    return false;
}

/* Refuses what protoc would describe poorly. */
static bool source_check(const struct protoc_source *source, struct slice first, struct error *err)
{
    const char *nul = memchr(source->text.data, '\0', source->text.size);
    if (nul) {
        error_set(err, ERROR_INVALID, "the file is binary or UTF-16; save it as UTF-8 text");
        return source_fail_at(source, nul, err);
    }
    if (slice_equal(first, SLICE("edition"))) {
        error_set(err, ERROR_INVALID,
                  "protobuf editions are not supported; write it with syntax = \"proto3\" or "
                  "\"proto2\"");
        return source_fail_at(source, first.data, err);
    }
    return true;
}

bool protoc_sources_rewrite(const struct protoc_sources *sources,
                            const struct protoc_source *source, struct buffer *out,
                            struct error *err)
{
    const char *copied = source->text.data;
    struct slice token = token_after((struct slice){copied, 0});
    if (!source_check(source, token, err)) {
        return false;
    }
    for (; token.size > 0; token = token_after(token)) {
        struct slice quoted = token_import_path(token);
        if (quoted.data == NULL) {
            continue;
        }
        struct slice name = {quoted.data + 1, quoted.size - 2};
        if (slice_starts_with(name, SLICE(PROTOC_OWN_PATH))) {
            continue;
        }
        const char *alias = import_resolve(sources, source, name, err);
        if (alias == NULL) {
            return source_fail_at(source, token.data, err);
        }
        int padding = name.size > strlen(alias) ? (int)(name.size - strlen(alias)) : 0;
        buffer_append(out, (struct slice){copied, (size_t)(quoted.data - copied)});
        buffer_printf(out, "\"%s\"%*s", alias, padding, ""); /* Later columns stay true. */
        copied = quoted.data + quoted.size;
    }
    buffer_append(out, slice_of(copied));
    return true;
}
