/* Compiles `.proto` files by running protoc.
 *
 * protoc knows a file by its import path, so it cannot take one file under two paths, or two
 * files under one. Users write both. We therefore settle each import ourselves, and give protoc
 * copies that import each other by unique aliases. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct proto_file {
    char *folder; /* As the user named it. */
    char *name;   /* Within the folder. */
    char *label;  /* For messages. */
    struct buffer text;
};

/* Appends a FileDescriptorSet of the files and all that they import, named by their labels. Files
 * with equal text count as one. Works in a folder of its own under `scratch`, and blocks. A mistake
 * in a file is ERROR_INVALID, and reads "label:line:column: cause". */
bool protoc_compile(const struct proto_file *files, size_t file_count, const char *scratch,
                    struct buffer *descriptor_set, struct error *err);
