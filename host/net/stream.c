/* OpenSSL works on memory here, so one path reads and writes the socket, and raises no SIGPIPE. */
#include "net/stream.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include "base/memory.h"

enum {
    STREAM_CONNECT_MS = 3000, /* For each address. */
    STREAM_READ_BYTES = 256 * 1024,
    STREAM_KEPT_BYTES_MAX = 1024 * 1024, /* Of a buffer that is empty. */
};

/* Apart from its stream, because libuv lets go of it later. */
struct stream_socket {
    uv_poll_t poll;
    int fd;
    int events;
};

struct stream {
    struct loop *loop;
    const struct stream_ops *ops;
    void *data;
    int port;

    uv_getaddrinfo_t lookup;
    struct addrinfo *addresses;
    const struct addrinfo *next_address;
    struct stream_socket *socket;
    struct timer timer; /* The deadline while connecting, and then the next flush. */
    struct error failure;

    SSL *ssl;
    struct buffer input;
    struct buffer output;
    struct buffer encrypted;
    size_t sent_bytes; /* Of whichever of the last two goes to the socket. */

    int holds; /* A lookup or a callback is under way, so it cannot be freed yet. */
    bool is_connected;
    bool is_closed;
};

/* ---- TLS ---- */

static const char *tls_reason(void)
{
    unsigned long code = ERR_get_error();
    ERR_clear_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    return reason ? reason : "the connection was closed";
}

static bool tls_load(SSL_CTX *context, const struct tls_files *files, struct error *err)
{
    if (files->ca_file ? !SSL_CTX_load_verify_file(context, files->ca_file)
                       : !SSL_CTX_set_default_verify_paths(context)) {
        return FAIL(err, ERROR_INVALID, "cannot read PEM certificates from %s: %s",
                    files->ca_file ? files->ca_file : "the system's bundle", tls_reason());
    }
    if (files->cert_file && !SSL_CTX_use_certificate_chain_file(context, files->cert_file)) {
        return FAIL(err, ERROR_INVALID, "cannot read a PEM certificate from %s: %s",
                    files->cert_file, tls_reason());
    }
    if (files->key_file &&
        (!SSL_CTX_use_PrivateKey_file(context, files->key_file, SSL_FILETYPE_PEM) ||
         !SSL_CTX_check_private_key(context))) {
        return FAIL(
            err, ERROR_INVALID,
            "cannot use %s (%s); it must be the certificate's key, in PEM, with no password",
            files->key_file, tls_reason());
    }
    return true;
}

static SSL *tls_new(const struct tls_files *files, struct error *err)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    CHECK(context != NULL);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_default_passwd_cb_userdata(context, ""); /* Or OpenSSL would ask the terminal. */
    SSL *ssl = tls_load(context, files, err) ? SSL_new(context) : NULL;
    SSL_CTX_free(context);
    return ssl;
}

bool tls_files_check(const struct tls_files *files, struct error *err)
{
    SSL *ssl = tls_new(files, err);
    SSL_free(ssl);
    return ssl != NULL;
}

static bool stream_begin_tls(struct stream *stream, const struct tls_files *files, const char *host)
{
    SSL *ssl = stream->ssl = tls_new(files, &stream->failure);
    if (ssl == NULL) {
        stream->failure.code = ERROR_DENIED;
        return false;
    }
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_connect_state(ssl);
    return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host) ||
           (SSL_set1_host(ssl, host) && SSL_set_tlsext_host_name(ssl, host)) ||
           FAIL(&stream->failure, ERROR_UNAVAILABLE, "the host's name cannot be used with TLS");
}

/* Judges a call of OpenSSL's that did nothing. True if it only waits for the other end. */
static bool stream_tls_waits(struct stream *stream)
{
    if (SSL_get_error(stream->ssl, 0) == SSL_ERROR_WANT_READ) {
        return true;
    }
    long verdict = SSL_get_verify_result(stream->ssl);
    bool is_alert = ERR_GET_REASON(ERR_peek_error()) > SSL_AD_REASON_OFFSET;
    const char *reason = tls_reason();
    if (verdict != X509_V_OK) {
        return FAIL(&stream->failure, ERROR_DENIED, "the server's certificate is not trusted: %s",
                    X509_verify_cert_error_string(verdict));
    }
    if (is_alert) {
        return FAIL(&stream->failure, ERROR_DENIED, "the server refused TLS: %s", reason);
    }
    return FAIL(&stream->failure,
                SSL_is_init_finished(stream->ssl) ? ERROR_UNAVAILABLE : ERROR_FAILED,
                "TLS failed: %s", reason);
}

static void buffer_drop_front(struct buffer *buffer, size_t bytes)
{
    buffer->size -= bytes;
    if (buffer->size > 0 && bytes > 0) {
        memmove(buffer->data, buffer->data + bytes, buffer->size);
    } else if (buffer->size == 0 && buffer->capacity > STREAM_KEPT_BYTES_MAX) {
        buffer_free(buffer);
    }
}

static bool stream_encrypt(struct stream *stream)
{
    ERR_clear_error();
    if (!SSL_is_init_finished(stream->ssl) && SSL_do_handshake(stream->ssl) != 1 &&
        !stream_tls_waits(stream)) {
        return false;
    }
    size_t taken = 0;
    if (SSL_is_init_finished(stream->ssl) && stream->output.size > 0 &&
        !SSL_write_ex(stream->ssl, stream->output.data, stream->output.size, &taken) &&
        !stream_tls_waits(stream)) {
        return false;
    }
    buffer_drop_front(&stream->output, taken);
    BIO *bio = SSL_get_wbio(stream->ssl);
    size_t bytes = BIO_ctrl_pending(bio);
    CHECK(bytes == 0 || BIO_read_ex(bio, buffer_extend(&stream->encrypted, bytes), bytes, &bytes));
    return true;
}

/* Replaces the `bytes` that were read after the input's end with what they hold. */
static bool stream_decrypt(struct stream *stream, size_t bytes)
{
    struct buffer *input = &stream->input;
    CHECK(BIO_write_ex(SSL_get_rbio(stream->ssl), input->data + input->size, bytes, &bytes));
    ERR_clear_error();
    do {
        bytes = 0;
        char *room = buffer_extend(input, SSL3_RT_MAX_PLAIN_LENGTH);
        (void)SSL_read_ex(stream->ssl, room, SSL3_RT_MAX_PLAIN_LENGTH, &bytes);
        input->size -= SSL3_RT_MAX_PLAIN_LENGTH - bytes;
    } while (bytes > 0);
    return stream_tls_waits(stream);
}

/* ---- The socket ---- */

static void stream_on_ready(uv_poll_t *poll, int status, int events);

static void stream_watch(struct stream *stream, int events)
{
    if (stream->socket->events != events) {
        stream->socket->events = events;
        CHECK(uv_poll_start(&stream->socket->poll, events, stream_on_ready) == 0);
    }
}

static void socket_on_closed(uv_handle_t *handle)
{
    free(handle);
}

static void stream_drop_socket(struct stream *stream)
{
    timer_stop(&stream->timer);
    stream->is_connected = false;
    if (stream->socket) {
        uv_close((uv_handle_t *)&stream->socket->poll, socket_on_closed);
        (void)close(stream->socket->fd);
        stream->socket = NULL;
    }
}

static void stream_lose(struct stream *stream)
{
    struct error err = stream->failure; /* The stream may be freed in the call. */
    stream_drop_socket(stream);
    stream->ops->on_lost(stream->data, &err);
}

static bool stream_send(struct stream *stream)
{
    if (stream->ssl && !stream_encrypt(stream)) {
        return false;
    }
    struct buffer *wire = stream->ssl ? &stream->encrypted : &stream->output;
    if (stream->sent_bytes < wire->size) {
        ssize_t sent = send(stream->socket->fd, wire->data + stream->sent_bytes,
                            wire->size - stream->sent_bytes, MSG_NOSIGNAL);
        if (sent < 0 && errno != EAGAIN && errno != EINTR) {
            return FAIL(&stream->failure, ERROR_UNAVAILABLE, "%s", strerror(errno));
        }
        stream->sent_bytes += sent > 0 ? (size_t)sent : 0;
    }
    if (stream->sent_bytes >= wire->size / 2) {
        buffer_drop_front(wire, stream->sent_bytes);
        stream->sent_bytes = 0;
    }
    stream_watch(stream, UV_READABLE | (wire->size > 0 ? UV_WRITABLE : 0));
    return true;
}

static bool stream_receive(struct stream *stream)
{
    struct buffer *input = &stream->input;
    char *room = buffer_extend(input, STREAM_READ_BYTES);
    input->size -= STREAM_READ_BYTES;
    ssize_t bytes = recv(stream->socket->fd, room, STREAM_READ_BYTES, 0);
    if (bytes < 0 && (errno == EAGAIN || errno == EINTR)) {
        return true;
    }
    if (bytes <= 0) {
        return FAIL(&stream->failure, ERROR_UNAVAILABLE, "%s",
                    bytes == 0 ? "the other end closed the connection" : strerror(errno));
    }
    input->size += stream->ssl ? 0 : (size_t)bytes;
    bool ok = stream->ssl == NULL || stream_decrypt(stream, (size_t)bytes);
    if (input->size > 0) {
        buffer_drop_front(input, stream->ops->on_data(stream->data, buffer_slice(input)));
    }
    return ok;
}

static void stream_let_go(struct stream *stream)
{
    if (--stream->holds == 0 && stream->is_closed) {
        uv_freeaddrinfo(stream->addresses);
        SSL_free(stream->ssl);
        buffer_free(&stream->input);
        buffer_free(&stream->output);
        buffer_free(&stream->encrypted);
        free(stream);
    }
}

/* ---- Connecting ---- */

static bool stream_connect(struct stream *stream, const struct addrinfo *address)
{
    /* The port has the same place in both families of address. */
    ((struct sockaddr_in *)(void *)address->ai_addr)->sin_port = htons((uint16_t)stream->port);
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 ||
        (connect(fd, address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS)) {
        error_set(&stream->failure, ERROR_UNAVAILABLE, "%s", strerror(errno));
        if (fd >= 0) {
            (void)close(fd);
        }
        return false;
    }
    (void)setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    stream->socket = memory_zeroed(1, sizeof *stream->socket);
    stream->socket->fd = fd;
    CHECK(uv_poll_init_socket(loop_uv(stream->loop), &stream->socket->poll, fd) == 0);
    stream->socket->poll.data = stream;
    stream_watch(stream, UV_WRITABLE);
    error_set(&stream->failure, ERROR_UNAVAILABLE, "no answer in %ds", STREAM_CONNECT_MS / 1000);
    timer_start(&stream->timer, STREAM_CONNECT_MS);
    return true;
}

static void stream_try_next(struct stream *stream)
{
    stream_drop_socket(stream);
    while (stream->next_address) {
        const struct addrinfo *address = stream->next_address;
        stream->next_address = address->ai_next;
        if (stream_connect(stream, address)) {
            return;
        }
    }
    stream_lose(stream);
}

static void stream_on_ready(uv_poll_t *poll, int status, int events)
{
    struct stream *stream = poll->data;
    if (status < 0) { /* libuv has stopped the poll. The socket's next call tells the cause. */
        stream->socket->events = 0;
        events = UV_READABLE;
    }
    if (!stream->is_connected) {
        int code = 0;
        (void)getsockopt(stream->socket->fd, SOL_SOCKET, SO_ERROR, &code,
                         &(socklen_t){sizeof code});
        if (code != 0) {
            error_set(&stream->failure, ERROR_UNAVAILABLE, "%s", strerror(code));
            stream_try_next(stream);
            return;
        }
        stream->is_connected = true;
        timer_stop(&stream->timer);
    }
    stream->holds++;
    bool ok = !(events & UV_READABLE) || stream_receive(stream);
    if (!stream->is_closed && !(ok && stream_send(stream))) {
        stream_lose(stream);
    }
    stream_let_go(stream);
}

static void stream_on_timer(void *data)
{
    struct stream *stream = data;
    if (!stream->is_connected) {
        stream_try_next(stream);
    } else if (!stream_send(stream)) {
        stream_lose(stream);
    }
}

static void stream_on_looked_up(uv_getaddrinfo_t *lookup, int status, struct addrinfo *addresses)
{
    struct stream *stream = CONTAINER_OF(lookup, struct stream, lookup);
    stream->next_address = stream->addresses = addresses;
    if (!stream->is_closed) {
        error_set(&stream->failure, ERROR_UNAVAILABLE, "looking up the host: %s",
                  uv_strerror(status < 0 ? status : UV_EAI_NODATA));
        timer_soon(&stream->timer);
    }
    stream_let_go(stream);
}

struct stream *stream_open(struct loop *loop, const char *host, int port,
                           const struct tls_files *tls, const struct stream_ops *ops, void *data)
{
    struct stream *stream = memory_alloc(sizeof *stream);
    *stream = (struct stream){.loop = loop, .ops = ops, .data = data, .port = port};
    timer_init(&stream->timer, loop, stream_on_timer, stream);
    error_set(&stream->failure, ERROR_UNAVAILABLE, "that is no host's name");
    if ((tls == NULL || stream_begin_tls(stream, tls, host)) &&
        uv_getaddrinfo(loop_uv(loop), &stream->lookup, stream_on_looked_up, host, NULL,
                       &(struct addrinfo){.ai_socktype = SOCK_STREAM}) == 0) {
        stream->holds++;
    } else {
        timer_soon(&stream->timer);
    }
    return stream;
}

struct buffer *stream_output(struct stream *stream)
{
    if (stream->is_connected) {
        timer_soon(&stream->timer);
    }
    return &stream->output;
}

void stream_close(struct stream *stream)
{
    if (stream->is_connected) {
        (void)stream_send(stream);
    }
    stream_drop_socket(stream);
    stream->is_closed = true;
    stream->holds++;
    stream_let_go(stream);
}
