/* Maps URL paths to the embedded files. */
#include "supervisor/dashboard.h"

#include <string.h>

#include "base/check.h"
#include "vm/embedded.h"

static const char *dashboard_content_type(const char *path)
{
    static const struct {
        const char *extension;
        const char *content_type;
    } kinds[] = {
        {".html", "text/html; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},
        {".js", "text/javascript; charset=utf-8"},
        {".svg", "image/svg+xml"},
    };
    const char *extension = strrchr(path, '.');
    for (size_t i = 0; extension && i < COUNT_OF(kinds); i++) {
        if (strcmp(kinds[i].extension, extension) == 0) {
            return kinds[i].content_type;
        }
    }
    return "application/octet-stream";
}

bool dashboard_find(const char *path, struct dashboard_file *file)
{
    const char *wanted = strcmp(path, "/") == 0 ? "/index.html" : path;
    for (const struct embedded_file *each = embedded_dashboard; each->path; each++) {
        if (strcmp(each->path, wanted) == 0) {
            file->content_type = dashboard_content_type(wanted);
            file->contents = (struct slice){.data = each->contents, .size = each->size};
            return true;
        }
    }
    return false;
}
