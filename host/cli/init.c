/* neap init: writes a starter, and what an editor needs to complete the API. */
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/exit_status.h"
#include "base/file.h"
#include "base/memory.h"
#include "cli/command.h"
#include "vm/embedded.h"

/* Hidden, so that it is no part of the scripts. */
#define STUBS ".neap-stubs"

#define LUARC ".luarc.json"

#define APP_SCRIPT                                                                                \
    "-- The name gives this application a schedules topic of its own. Choose one that no other\n" \
    "-- application on the cluster has, before you first deploy it.\n\n"                          \
    "local neap = require \"neap\"\n\n"                                                           \
    "neap.app \"%.*s\"\n"

static const char luarc[] = "{\n"
                            "  \"runtime.version\": \"LuaJIT\",\n"
                            "  \"workspace.library\": [\n"
                            "    \"" STUBS "\",\n"
                            "    \"${3rd}/busted/library\",\n"
                            "    \"${3rd}/luassert/library\"\n"
                            "  ],\n"
                            "  \"workspace.ignoreDir\": [\"" STUBS "\"],\n"
                            "  \"workspace.checkThirdParty\": false\n"
                            "}\n";

struct init {
    const char *folder;
    struct buffer out;
    struct error err;
};

static bool init_fail(struct init *init, const char *path)
{
    return FAIL(&init->err, ERROR_FAILED,
                "cannot create %s: %s; name a folder that you can write to", path, strerror(errno));
}

/* The files are the user's and others may run them, so the umask alone limits who can read. */
static bool init_make_parents(struct init *init, char *path)
{
    bool ok = true;
    for (char *slash = strchr(path + 1, '/'); ok && slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        ok = mkdir(path, ACCESSPERMS) == 0 || errno == EEXIST || init_fail(init, path);
        *slash = '/';
    }
    return ok;
}

/* Leaves alone whatever is at `path` already, be it a link to nowhere. */
static bool init_write_new(struct init *init, char *path, struct slice contents, bool *is_new)
{
    *is_new = false;
    if (!init_make_parents(init, path)) {
        return false;
    }
    FILE *file = fopen(path, "wbxe");
    if (file == NULL) {
        return errno == EEXIST || init_fail(init, path);
    }
    bool written = fwrite(contents.data, 1, contents.size, file) == contents.size;
    *is_new = (fclose(file) == 0 && written) || init_fail(init, path);
    if (!*is_new) {
        (void)unlink(path); /* The next run would take a part for the user's own. */
    }
    return *is_new;
}

static bool init_add(struct init *init, const char *name, struct slice contents,
                     const char *if_kept)
{
    char *path = memory_printf("%s/%s", init->folder, name);
    bool is_new = false;
    bool ok = init_write_new(init, path, contents, &is_new);
    if (ok) {
        buffer_printf(&init->out, "%-8s %s%s\n", is_new ? "created" : "kept", path,
                      is_new ? "" : if_kept);
    }
    free(path);
    return ok;
}

static bool folder_has_scripts(const char *path)
{
    DIR *folder = opendir(path);
    if (folder == NULL) {
        return false;
    }
    bool has_scripts = false;
    for (const struct dirent *entry; !has_scripts && (entry = readdir(folder));) {
        has_scripts = fnmatch("*.lua", entry->d_name, FNM_PERIOD) == 0;
    }
    closedir(folder);
    return has_scripts;
}

/* Names the application after its folder, which must exist, so that two starters differ. */
static bool init_add_name(struct init *init)
{
    char *path = realpath(init->folder, NULL);
    if (path == NULL) {
        return init_fail(init, init->folder);
    }
    char *name = strrchr(path, '/') + 1;
    for (char *letter = name; *letter; letter++) {
        *letter = isalnum((unsigned char)*letter) || *letter == '_' ? *letter : '-';
    }
    char *script = memory_printf(APP_SCRIPT, APP_NAME_BYTES_MAX, name);
    bool ok = init_add(init, "app.lua", slice_of(script), "");
    free(script);
    free(path);
    return ok;
}

static bool init_add_starter(struct init *init)
{
    bool ok = true;
    for (const struct embedded_file *file = embedded_starter; ok && file->path; file++) {
        ok = init_add(init, file->path, (struct slice){file->contents, file->size}, "");
    }
    return ok && init_add_name(init);
}

static bool init_refresh_stubs(struct init *init)
{
    char *stubs = memory_printf("%s/" STUBS, init->folder);
    folder_remove(stubs); /* An older neap's may have modules that are gone. */
    bool ok = true;
    for (const struct embedded_file *file = embedded_sources; ok && file->path; file++) {
        char *path = memory_printf("%s/%s", stubs, file->path);
        bool is_new = false;
        ok = init_write_new(init, path, (struct slice){file->contents, file->size}, &is_new) &&
             (is_new || FAIL(&init->err, ERROR_FAILED, "cannot replace %s; remove it", path));
        free(path);
    }
    if (ok) {
        buffer_printf(&init->out, "%-8s %s (the API, for your editor)\n", "wrote", stubs);
    }
    free(stubs);
    return ok;
}

/* Appends a line that can be pasted into a shell. */
static void init_suggest(struct init *init, const char *command, const char *comment)
{
    const char *folder = init->folder;
    bool is_plain = fnmatch("*[!A-Za-z0-9_./-]*", folder, 0) != 0;
    const char *quote = is_plain ? "" : "'";
    buffer_printf(&init->out, "  neap %-5s %s%s", command, quote, folder[0] == '-' ? "./" : "");
    for (const char *letter = folder; *letter; letter++) {
        buffer_append(&init->out, *letter == '\'' ? SLICE("'\\''") : (struct slice){letter, 1});
    }
    buffer_printf(&init->out, "%s   # %s\n", quote, comment);
}

static void init_suggest_next(struct init *init, bool is_starter)
{
    buffer_printf(&init->out, "\nNext:\n");
    init_suggest(init, "check", "load the scripts and list their routes");
    init_suggest(init, "test", "run the specs, with no broker");
    init_suggest(init, "dev", "run on a throwaway broker, reloading as you save");
    if (is_starter) {
        buffer_printf(&init->out,
                      "\nWhile neap dev runs:\n  neap publish orders --type order.placed "
                      "--data '{\"email\":\"customer@example.com\"}'\n");
    }
}

static int init_main(struct invocation *invocation)
{
    struct init init = {.folder = invocation->operands[0]};
    struct stat info;
    if (init.folder[0] == '\0' || (stat(init.folder, &info) == 0 && !S_ISDIR(info.st_mode))) {
        error_set(&init.err, ERROR_INVALID, "\"%s\" is not a folder; name one, new or existing",
                  init.folder);
        return exit_with_error(&init.err);
    }

    /* Beside other scripts, the starter's subscriptions would go live with them. */
    bool is_starter = !folder_has_scripts(init.folder);
    bool ok =
        (!is_starter || init_add_starter(&init)) &&
        init_add(&init, LUARC, slice_of(luarc), " (its workspace.library must list " STUBS ")") &&
        init_refresh_stubs(&init);
    if (ok) {
        init_suggest_next(&init, is_starter);
    }
    (void)fputs(buffer_string(&init.out), stdout);
    buffer_free(&init.out);
    return ok ? EXIT_SUCCESS : exit_with_error(&init.err);
}

const struct command command_init = {
    .name = "init",
    .id = COMMAND_INIT,
    .operand = "DIR",
    .summary = "Start a folder of scripts, with a handler, its spec and editor completion",
    .example = "neap init orders",
    .run = init_main,
};
