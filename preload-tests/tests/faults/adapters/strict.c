// Makes Soft-RoCE as strict as an adapter, for whoever looks verbs up with dlsym. The traffic is real.
//
// STRICT_PROFILE names the provider whose limits and ways of refusing apply. STRICT_FAULT silences the
// first queue pair that gets busy, and may raise an event: stall, cq_error, port_down or
// device_fatal. Under cq_error_always every one does. Under vendor_error a completion fails instead.
// STRICT_ECE holds the options of a provider that has ECE. Each line on standard error starts with
// "strict:", and "strict: violation" is what an adapter would punish.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { VECTORS = 8, POSTS_BEFORE_FAULT = 40, MOST_CHARGES = 4096, MELLANOX = 0x2c9 };

static const struct profile {
    const char *name;
    unsigned inline_cap;
    enum { SAYS_EINVAL, LEAVES_ERRNO, GRANTS_LESS } above_cap;
    bool pins_queues, is_iwarp, has_ece;
    // As with rdma-core before 2020, which has neither ECE nor relaxed ordering.
    bool is_old;
} profiles[] = {
    // Soft-RoCE's own cap of 512 bytes applies as well.
    {"mlx5", 828, SAYS_EINVAL, .pins_queues = true, .has_ece = true},
    {"mlx4", 1024, SAYS_EINVAL},
    {"old_mlx4", 1024, SAYS_EINVAL, .is_old = true},
    {"bnxt_re", 96, LEAVES_ERRNO},
    {"irdma", 101, SAYS_EINVAL},
    {"hns", 32, GRANTS_LESS},
    {"qedr", 256, SAYS_EINVAL},
    {"irdma_iwarp", 48, SAYS_EINVAL, .is_iwarp = true},
    {"erdma", 96, SAYS_EINVAL, .is_iwarp = true},
};
static const struct profile *profile;
static const char *fault;

#define WRAPPED(X) \
    X(ibv_open_device) X(ibv_alloc_pd) X(ibv_create_cq) X(ibv_destroy_cq) X(ibv_create_qp) \
    X(ibv_modify_qp) X(ibv_destroy_qp) X(ibv_get_async_event) X(ibv_ack_async_event) X(ibv_fork_init) \
    X(ibv_is_fork_initialized) X(rdma_create_event_channel) X(rdma_listen) X(rdma_connect) \
    X(ibv_reg_mr) X(ibv_query_ece) X(ibv_set_ece)
#define DECLARE(name) static typeof(name) *real_##name;
WRAPPED(DECLARE)
// We call these ourselves. Linking libibverbs would make it seem to be the program's own.
#define BORROWED(X) X(ibv_dereg_mr) X(ibv_query_port) X(ibv_get_device_list)
BORROWED(DECLARE)

static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
static int (*real_poll_cq)(struct ibv_cq *, int, struct ibv_wc *);
static struct ibv_pd *domain;
static bool is_fork_safe;
static int event_pipe[2], real_events;
static struct ibv_qp *silenced;
static unsigned posts, ece_options;

#define say(...) (dprintf(STDERR_FILENO, "strict: " __VA_ARGS__))

// Under a fault the context holds our pipe, but a new queue must name the kernel's descriptor.
#define WITH_REAL_EVENTS(context, call) ({ \
    int shown = (context)->async_fd; \
    (context)->async_fd = fault ? real_events : shown; \
    void *made = call; \
    (context)->async_fd = shown; \
    made; \
})

// Queues count against RLIMIT_MEMLOCK through a real region of their size.
static struct charge {
    void *owner;
    struct ibv_mr *region;
} charges[MOST_CHARGES];

static size_t queue_size(size_t bytes) {
    size_t size = 4096;
    while (size < bytes)
        size *= 2;
    return size;
}

static struct charge *charge_of(void *owner) {
    for (int index = 0; index < MOST_CHARGES; index++)
        if (charges[index].owner == owner)
            return &charges[index];
    return NULL;
}

static bool charge(void *owner, size_t bytes) {
    if (!profile->pins_queues)
        return true;
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct ibv_mr *region = real_ibv_reg_mr(domain, pages, bytes, IBV_ACCESS_LOCAL_WRITE);
    munmap(pages, bytes);
    if (region)
        *charge_of(NULL) = (struct charge){owner, region};
    else
        say("no locked memory for a queue\n");
    return region;
}

static void refund(void *owner) {
    struct charge *paid = charge_of(owner);
    if (paid) {
        real_ibv_dereg_mr(paid->region);
        paid->owner = NULL;
    }
}

static int post_send(struct ibv_qp *pair, struct ibv_send_wr *request, struct ibv_send_wr **bad) {
    if (request->send_flags & IBV_SEND_INLINE && request->sg_list->length > profile->inline_cap) {
        say("violation: %u bytes inline\n", request->sg_list->length);
        *bad = request;
        return EINVAL;
    }
    if (fault && ++posts == POSTS_BEFORE_FAULT) {
        silenced = pair;
        say("silenced\n");
        if (strcmp(fault, "stall") && strcmp(fault, "vendor_error"))
            syscall(SYS_write, event_pipe[1], "", 1);
    }
    return pair == silenced ? 0 : real_post_send(pair, request, bad);
}

static int poll_cq(struct ibv_cq *queue, int most, struct ibv_wc *entries) {
    if (!silenced || queue != silenced->send_cq || strcmp(fault, "vendor_error"))
        return real_poll_cq(queue, most, entries);
    *entries = (struct ibv_wc){.status = IBV_WC_REM_ACCESS_ERR, .vendor_err = 0x88};
    silenced = NULL;
    return 1;
}

static struct ibv_mr *strict_ibv_reg_mr(struct ibv_pd *pd, void *start, size_t length, int access) {
    bool is_relaxed = access & IBV_ACCESS_RELAXED_ORDERING;
    if (is_relaxed && profile->is_old) {
        errno = EINVAL;
        return NULL;
    }
    say("ordering %s\n", is_relaxed ? "relaxed" : "strict");
    return real_ibv_reg_mr(pd, start, length, access);
}

static int strict_ibv_query_ece(struct ibv_qp *pair, struct ibv_ece *ece) {
    if (!profile->has_ece)
        return real_ibv_query_ece(pair, ece);
    *ece = (struct ibv_ece){.vendor_id = MELLANOX, .options = ece_options};
    return 0;
}

static int strict_ibv_set_ece(struct ibv_qp *pair, struct ibv_ece *ece) {
    if (!profile->has_ece || ece->vendor_id != MELLANOX || ece->comp_mask || pair->state > IBV_QPS_INIT) {
        say("violation: ece of vendor %#x in state %d\n", ece->vendor_id, pair->state);
        return EINVAL;
    }
    ece->options = ece_options &= ece->options;
    say("ece %#x\n", ece_options);
    return 0;
}

static struct ibv_context *strict_ibv_open_device(struct ibv_device *device) {
    if (!is_fork_safe)
        say("violation: queues are not kept from a forked child\n");
    struct ibv_context *context = real_ibv_open_device(device);
    if (!context)
        return NULL;
    context->num_comp_vectors = VECTORS;
    real_post_send = context->ops.post_send;
    context->ops.post_send = post_send;
    real_poll_cq = context->ops.poll_cq;
    context->ops.poll_cq = poll_cq;
    if (fault && !pipe2(event_pipe, O_CLOEXEC)) {
        real_events = context->async_fd;
        context->async_fd = event_pipe[0];
    }
    return context;
}

static int strict_ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
    if (!fault)
        return real_ibv_get_async_event(context, event);
    if (read(context->async_fd, &(char){0}, 1) != 1 || !silenced)
        return -1;
    event->event_type = !strcmp(fault, "device_fatal") ? IBV_EVENT_DEVICE_FATAL : IBV_EVENT_CQ_ERR;
    event->element.cq = silenced->send_cq;
    if (!strcmp(fault, "port_down"))
        *event = (struct ibv_async_event){.event_type = IBV_EVENT_PORT_ERR, .element.port_num = 1};
    return 0;
}

static void strict_ibv_ack_async_event(struct ibv_async_event *event) {
    if (fault)
        say("event acknowledged\n");
    else
        real_ibv_ack_async_event(event);
}

// As on a kernel before 5.9.
static enum ibv_fork_status strict_ibv_is_fork_initialized(void) {
    return is_fork_safe ? IBV_FORK_ENABLED : IBV_FORK_DISABLED;
}

static int strict_ibv_fork_init(void) {
    is_fork_safe = true;
    return real_ibv_fork_init();
}

static struct ibv_pd *strict_ibv_alloc_pd(struct ibv_context *context) {
    return domain = real_ibv_alloc_pd(context);
}

static struct ibv_cq *strict_ibv_create_cq(struct ibv_context *context, int entries, void *token,
                                           struct ibv_comp_channel *channel, int vector) {
    say("%s %d\n", vector >= 0 && vector < VECTORS ? "vector" : "violation: no such vector", vector);
    struct ibv_cq *queue = WITH_REAL_EVENTS(context, real_ibv_create_cq(context, entries, token, channel, 0));
    if (!queue || charge(queue, queue_size((entries + 1) * 64)))
        return queue;
    real_ibv_destroy_cq(queue);
    errno = ENOMEM;
    return NULL;
}

static int strict_ibv_destroy_cq(struct ibv_cq *queue) {
    refund(queue);
    return real_ibv_destroy_cq(queue);
}

static struct ibv_qp *strict_ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *wish) {
    struct ibv_qp_cap asked = wish->cap;
    if (asked.max_inline_data > profile->inline_cap && profile->above_cap != GRANTS_LESS) {
        if (profile->above_cap == SAYS_EINVAL)
            errno = EINVAL;
        return NULL;
    }
    struct ibv_qp *pair = WITH_REAL_EVENTS(pd->context, real_ibv_create_qp(pd, wish));
    if (wish->cap.max_inline_data > profile->inline_cap)
        wish->cap.max_inline_data = profile->inline_cap;
    size_t send_entry = (196 + asked.max_inline_data + 63) / 64 * 64;
    size_t bytes = queue_size(asked.max_send_wr * send_entry) + queue_size(asked.max_recv_wr * 16);
    if (!pair || charge(pair, bytes))
        return pair;
    real_ibv_destroy_qp(pair);
    errno = ENOMEM;
    return NULL;
}

static int strict_ibv_modify_qp(struct ibv_qp *pair, struct ibv_qp_attr *wish, int mask) {
    struct ibv_port_attr port;
    if (mask & IBV_QP_PATH_MTU && !real_ibv_query_port(pair->context, 1, (void *)&port)) {
        bool fits = wish->path_mtu <= port.active_mtu;
        say("%s %d\n", fits ? "mtu" : "violation: above the port's mtu", 128 << wish->path_mtu);
        if (!fits)
            return EINVAL;
    }
    if (mask & IBV_QP_TIMEOUT)
        say("timeout %d\n", wish->timeout);
    return real_ibv_modify_qp(pair, wish, mask);
}

static int strict_ibv_destroy_qp(struct ibv_qp *pair) {
    if (pair == silenced)
        silenced = NULL;
    if (fault && !strcmp(fault, "cq_error_always"))
        posts = 0;
    refund(pair);
    return real_ibv_destroy_qp(pair);
}

static struct rdma_event_channel *strict_rdma_create_event_channel(void) {
    // The list is never freed, so librdmacm meets these same devices.
    if (profile->is_iwarp)
        for (struct ibv_device **device = real_ibv_get_device_list(NULL); *device; device++)
            (*device)->transport_type = IBV_TRANSPORT_IWARP;
    return real_rdma_create_event_channel();
}

static int strict_rdma_listen(struct rdma_cm_id *id, int backlog) {
    if (profile->is_iwarp)
        say("violation: listening at the TCP connection's own port\n");
    return real_rdma_listen(id, backlog);
}

static int strict_rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *parameters) {
    say("dial\n");
    return real_rdma_connect(id, parameters);
}

void *dlsym(void *handle, const char *name) {
    void *(*real_dlsym)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    if (profile && profile->is_old && strstr(name, "_ece"))
        return NULL;
    void *symbol = real_dlsym(handle, name);
#define SUBSTITUTE(function) \
    if (!strcmp(name, #function)) \
        return real_##function = symbol, strict_##function;
    WRAPPED(SUBSTITUTE)
#define REMEMBER(function) \
    if (!strcmp(name, #function)) \
        real_##function = symbol;
    BORROWED(REMEMBER)
    return symbol;
}

__attribute__((constructor)) static void choose_profile(void) {
    fault = getenv("STRICT_FAULT");
    ece_options = atoi(getenv("STRICT_ECE") ?: "1");
    for (profile = profiles; strcmp(profile->name, getenv("STRICT_PROFILE")); profile++)
        if (profile + 1 == profiles + sizeof profiles / sizeof *profiles)
            abort();
}
