/* Writes the sources out, runs protoc on them, and puts the users' names back in what it says. */
#include "format/protobuf/protoc.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "format/protobuf/protoc_sources.h"
#include "format/protobuf/wire.h"

#define OUTPUT_NAME "output"
#define LOG_NAME "log"

enum { SET_FILE = 1, FILE_NAME = 1 }; /* Field numbers in descriptor.proto. */
enum { OUTPUT_BYTES_MAX = 256 * 1024 * 1024, ERROR_LINES_MAX = 5 };

struct compilation {
    struct protoc_sources sources;
    char *folder;
    struct error *err;
};

static bool protoc_read(const struct compilation *run, const char *name, struct buffer *contents)
{
    char *path = memory_printf("%s/%s", run->folder, name);
    bool ok = file_read(path, OUTPUT_BYTES_MAX, contents, run->err);
    free(path);
    return ok;
}

static bool protoc_write_source(const struct compilation *run, const struct protoc_source *source)
{
    struct buffer text = {0};
    char *path = memory_printf("%s/%s", run->folder, source->alias);
    bool ok = protoc_sources_rewrite(&run->sources, source, &text, run->err) &&
              file_write(path, buffer_slice(&text), run->err);
    free(path);
    buffer_free(&text);
    return ok;
}

/* Appends `text` with each alias replaced by its file's label. */
static void protoc_append_labelled(const struct compilation *run, struct slice text,
                                   struct buffer *out)
{
    char *copy = memory_printf("%.*s", SLICE_ARGS(text));
    for (char *at = copy; *at != '\0'; at++) {
        char *end = at;
        size_t index = *at == '<' ? strtoul(at + 1, &end, 10) : 0;
        if (end > at + 1 && *end == '>' && index < run->sources.count) {
            buffer_append(out, slice_of(run->sources.items[index].file->label));
            at = end;
        } else {
            buffer_append_byte(out, *at);
        }
    }
    free(copy);
}

/* Collects the first lines that match `pattern`, warnings aside. It stops at another file, whose
 * errors mostly follow from those before. */
static void protoc_pick_errors(const char *log, const char *pattern, struct buffer *out)
{
    char *lines = memory_strdup(log);
    const char *first = NULL;
    char *rest = lines;
    for (int count = 0; rest && count < ERROR_LINES_MAX;) {
        const char *line = strsep(&rest, "\n");
        if (fnmatch(pattern, line, 0) != 0 || strstr(line, ": warning: ")) {
            continue;
        }
        if (first && strncmp(line, first, strcspn(first, ":") + 1) != 0) {
            break;
        }
        buffer_printf(out, "%s%s", first ? "\n" : "", line);
        first = first ? first : line;
        count++;
        if (strstr(line, "Import \"" PROTOC_OWN_PATH) && strstr(line, "not found")) {
            buffer_printf(out, " Check its name, and that the well-known .proto files are "
                               "installed (apt install libprotobuf-dev).");
            break;
        }
    }
    free(lines);
}

static bool protoc_fail(const struct compilation *run, int status)
{
    struct buffer log = {0};
    struct buffer picked = {0};
    struct buffer message = {0};
    (void)protoc_read(run, LOG_NAME, &log);
    protoc_pick_errors(buffer_string(&log), "[<g]*:[0-9]*:[0-9]*: *", &picked);
    if (picked.size == 0) {
        protoc_pick_errors(buffer_string(&log), "<*>: *", &picked);
    }
    if (picked.size == 0) {
        buffer_printf(&picked, "protoc %s %d%s%s",
                      WIFEXITED(status) ? "exited with status" : "was ended by signal",
                      WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status),
                      log.size > 0 ? ": " : "", buffer_string(&log));
    }
    protoc_append_labelled(run, buffer_slice(&picked), &message);
    error_set(run->err, ERROR_INVALID, "%s", buffer_string(&message));
    buffer_free(&message);
    buffer_free(&picked);
    buffer_free(&log);
    return false;
}

/* Returns 0 or an errno value. */
static int protoc_spawn(const char *folder, char *const *arguments, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    CHECK(posix_spawn_file_actions_init(&actions) == 0);
    CHECK(posix_spawn_file_actions_addchdir_np(&actions, folder) == 0);
    CHECK(posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, LOG_NAME, O_WRONLY | O_CREAT,
                                           S_IRUSR | S_IWUSR) == 0);
    CHECK(posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO) == 0);
    CHECK(posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1) == 0);
    int cause = posix_spawnp(pid, arguments[0], &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return cause;
}

/* protoc looks for its own `.proto` files beside its program, after the path that it is given. */
static bool protoc_run(const struct compilation *run)
{
    static char *const options[] = {"protoc", "--proto_path=.", "--include_imports",
                                    ("--descriptor_set_out=" OUTPUT_NAME)};
    char **arguments = memory_zeroed(COUNT_OF(options) + run->sources.count + 1, sizeof(char *));
    memcpy((void *)arguments, (const void *)options, sizeof options);
    size_t count = COUNT_OF(options);
    for (size_t i = 0; i < run->sources.count; i++) {
        const struct protoc_source *source = &run->sources.items[i];
        if (source->original == source) {
            arguments[count++] = source->alias;
        }
    }
    pid_t pid = 0;
    int cause = protoc_spawn(run->folder, arguments, &pid);
    free((void *)arguments);
    if (cause != 0) {
        return FAIL(run->err, ERROR_INVALID,
                    "%s: cannot run protoc to compile it: %s; install protoc (apt install "
                    "protobuf-compiler libprotobuf-dev), or replace the .proto files with a "
                    "descriptor set (.binpb)",
                    run->sources.items[0].file->label, strerror(cause));
    }
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0) {
        return FAIL(run->err, ERROR_FAILED, "cannot wait for protoc: %s", strerror(errno));
    }
    return status == 0 || protoc_fail(run, status);
}

/* Gives each file a second name, its label. Of two values for a field, protobuf keeps the last. */
static bool protoc_collect(const struct compilation *run, struct buffer *out)
{
    struct buffer set = {0};
    bool ok = protoc_read(run, OUTPUT_NAME, &set);
    struct slice rest = buffer_slice(&set);
    for (struct wire_field file; ok && wire_next(&rest, &file);) {
        size_t file_begun = wire_begin(out, SET_FILE);
        buffer_append(out, file.bytes);
        for (struct wire_field field; wire_next(&file.bytes, &field);) {
            if (field.number == FILE_NAME) {
                struct buffer label = {0};
                protoc_append_labelled(run, field.bytes, &label);
                size_t name_begun = wire_begin(out, FILE_NAME);
                text_append_clean(out, buffer_slice(&label));
                wire_end(out, name_begun);
                buffer_free(&label);
            }
        }
        wire_end(out, file_begun);
    }
    buffer_free(&set);
    return ok;
}

bool protoc_compile(const struct proto_file *files, size_t file_count, const char *scratch,
                    struct buffer *descriptor_set, struct error *err)
{
    CHECK(file_count > 0);
    struct compilation run = {.folder = memory_printf("%s/neap-protoc-XXXXXX", scratch),
                              .err = err};
    if (mkdtemp(run.folder) == NULL) {
        error_set(err, ERROR_FAILED, "cannot create a folder for protoc in %s: %s", scratch,
                  strerror(errno));
        free(run.folder);
        return false;
    }
    protoc_sources_init(&run.sources, files, file_count);
    bool ok = true;
    for (size_t i = 0; ok && i < file_count; i++) {
        const struct protoc_source *source = &run.sources.items[i];
        ok = source->original != source || protoc_write_source(&run, source);
    }
    ok = ok && protoc_run(&run) && protoc_collect(&run, descriptor_set);
    protoc_sources_free(&run.sources);
    folder_remove(run.folder);
    free(run.folder);
    return ok;
}
