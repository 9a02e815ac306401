// An in-memory stand-in for libibverbs and librdmacm, within one process. It has no wire, checks no
// key and cannot fail, so it shows only what the software above it costs.
#define _GNU_SOURCE
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#undef ibv_query_port
#undef ibv_reg_mr

enum { ENTRIES = 512, MOST = 256, NO_LISTENER = 8, BY_PEER = 28 };

#define NEW(type) memset(aligned_alloc(64, (sizeof(type) + 63) / 64 * 64), 0, sizeof(type))
#define NOTHING(name, ...) int name(__VA_ARGS__) { return 0; }

// As on an adapter, each entry has a cache line and says itself that it is new.
struct ring {
    struct { _Alignas(64) atomic_uint number; struct ibv_wc completion; } entries[ENTRIES];
    _Alignas(64) unsigned written;
    _Alignas(64) unsigned read;
};
struct queue { struct ibv_cq cq; struct ring sent, received; _Alignas(64) atomic_bool is_armed; };
struct pair { struct ibv_qp qp; struct pair *peer; };
struct id { struct rdma_cm_id id; struct id *peer; uint32_t pair; };
struct event { struct rdma_cm_event event; char data[256]; struct event *next; };

static struct ibv_device device = {.transport_type = IBV_TRANSPORT_IB, .name = "memory"};
static struct ibv_context shared = {.device = &device, .cmd_fd = -1, .async_fd = -1};
static struct pair *pairs[MOST];
static uint32_t last_pair = 1;
static struct id *listeners[1 << 16];
static struct event *events;

static int counter(void) { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE); }

static void complete(struct queue *queue, struct ring *ring, struct ibv_wc completion) {
    unsigned at = ring->written++;
    ring->entries[at % ENTRIES].completion = completion;
    atomic_store(&ring->entries[at % ENTRIES].number, at + 1);
    if (atomic_load(&queue->is_armed) && atomic_exchange(&queue->is_armed, false))
        eventfd_write(queue->cq.channel->fd, 1);
}

static int take(struct ring *ring, int room, struct ibv_wc *into) {
    int count = 0;
    while (count < room && atomic_load(&ring->entries[ring->read % ENTRIES].number) == ring->read + 1)
        into[count++] = ring->entries[ring->read++ % ENTRIES].completion;
    return count;
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *into) {
    int count = take(&((struct queue *)cq)->sent, room, into);
    return count + take(&((struct queue *)cq)->received, room - count, into + count);
}

static int notify(struct ibv_cq *cq, int solicited) {
    atomic_store(&((struct queue *)cq)->is_armed, true);
    return 0;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad) {
    struct pair *peer = ((struct pair *)qp)->peer;
    struct queue *own = (void *)qp->send_cq, *theirs = (void *)peer->qp.recv_cq;
    uint32_t length = request->num_sge ? request->sg_list->length : 0;
    if (length)
        memcpy((void *)request->wr.rdma.remote_addr, (void *)request->sg_list->addr, length);
    if (request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
        complete(theirs, &theirs->received, (struct ibv_wc){
            .wr_id = 1, .byte_len = length, .imm_data = request->imm_data, .wc_flags = IBV_WC_WITH_IMM});
    if (request->send_flags & IBV_SEND_SIGNALED)
        complete(own, &own->sent, (struct ibv_wc){.wr_id = request->wr_id});
    return 0;
}

static NOTHING(post_recv, struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **bad)

struct ibv_device **ibv_get_device_list(int *count) {
    static struct ibv_device *list[] = {&device, NULL};
    *count = 1;
    return list;
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    struct ibv_context *context = NEW(*context);
    *context = (struct ibv_context){device, .cmd_fd = -1, .async_fd = counter(), .ops = {
        .poll_cq = poll_cq, .req_notify_cq = notify, .post_send = post_send, .post_recv = post_recv}};
    return context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *limits) {
    limits->max_qp_wr = ENTRIES;
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *port) {
    ((struct ibv_port_attr *)port)->active_mtu = IBV_MTU_4096;
    return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    struct ibv_pd *domain = NEW(*domain);
    domain->context = context;
    return domain;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *start, size_t length, int access) {
    memset(start, 0, length);
    return NEW(struct ibv_mr);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
    struct ibv_comp_channel *channel = NEW(*channel);
    channel->fd = counter();
    return channel;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *token,
                             struct ibv_comp_channel *channel, int vector) {
    struct queue *queue = NEW(*queue);
    queue->cq = (struct ibv_cq){context, channel, token};
    return &queue->cq;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **token) {
    return eventfd_read(channel->fd, &(eventfd_t){0});
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *wish) {
    struct pair *pair = pairs[++last_pair % MOST] = NEW(*pair);
    pair->qp = (struct ibv_qp){domain->context, .send_cq = wish->send_cq, .recv_cq = wish->recv_cq, .qp_num = last_pair};
    return &pair->qp;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *wish, int mask) {
    if (wish->qp_state == IBV_QPS_RTR)
        ((struct pair *)qp)->peer = pairs[wish->dest_qp_num % MOST];
    return 0;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) { return -1; }
enum ibv_fork_status ibv_is_fork_initialized(void) { return IBV_FORK_UNNEEDED; }
void ibv_free_device_list(struct ibv_device **list) {}
void ibv_ack_async_event(struct ibv_async_event *event) {}
void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) {}
NOTHING(ibv_fork_init, void)
NOTHING(ibv_close_device, struct ibv_context *context)
NOTHING(ibv_dealloc_pd, struct ibv_pd *domain)
NOTHING(ibv_dereg_mr, struct ibv_mr *region)
NOTHING(ibv_destroy_comp_channel, struct ibv_comp_channel *channel)
NOTHING(ibv_destroy_cq, struct ibv_cq *cq)
NOTHING(ibv_destroy_qp, struct ibv_qp *qp)

// The connection manager. Only the service thread calls it.

static int report(struct id *id, enum rdma_cm_event_type kind, int status, const void *data, uint8_t length) {
    struct event *new = NEW(*new), **last = &events;
    new->event = (struct rdma_cm_event){&id->id, .event = kind, .status = status, .param.conn = {new->data, length}};
    memcpy(new->data, data, length);
    while (*last)
        last = &(*last)->next;
    *last = new;
    return eventfd_write(id->id.channel->fd, 1);
}

struct rdma_event_channel *rdma_create_event_channel(void) {
    struct rdma_event_channel *channel = NEW(*channel);
    channel->fd = counter();
    return channel;
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event) {
    if (eventfd_read(channel->fd, &(eventfd_t){0}))
        return -1;
    *event = &events->event;
    events = events->next;
    return 0;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *token, enum rdma_port_space space) {
    *id = NEW(struct id);
    **id = (struct rdma_cm_id){&shared, channel, token};
    return 0;
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *address) {
    id->route.addr.src_addr = *address;
    listeners[id->route.addr.src_sin.sin_port] = (void *)id;
    return 0;
}

int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *source, struct sockaddr *peer, int timeout) {
    id->route.addr.src_addr = *source;
    id->route.addr.dst_addr = *peer;
    return report((void *)id, RDMA_CM_EVENT_ADDR_RESOLVED, 0, "", 0);
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout) {
    return report((void *)id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0, "", 0);
}

int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *wish, int *mask) {
    struct id *peer = ((struct id *)id)->peer;
    wish->dest_qp_num = peer ? peer->pair : 0;
    wish->path_mtu = IBV_MTU_4096;
    return 0;
}

int rdma_connect(struct rdma_cm_id *raw, struct rdma_conn_param *wish) {
    struct id *id = (void *)raw, *listener = listeners[raw->route.addr.dst_sin.sin_port];
    if (!listener || !wish->private_data_len)
        return report(id, RDMA_CM_EVENT_REJECTED, listener ? BY_PEER : NO_LISTENER, "", 0);
    *(id->peer = NEW(struct id)) = (struct id){listener->id, id};
    id->peer->id.route.addr.dst_addr = raw->route.addr.src_addr;
    id->pair = wish->qp_num;
    return report(id->peer, RDMA_CM_EVENT_CONNECT_REQUEST, 0, wish->private_data, wish->private_data_len);
}

int rdma_accept(struct rdma_cm_id *raw, struct rdma_conn_param *wish) {
    struct id *id = (void *)raw;
    id->pair = wish->qp_num;
    return report(id->peer, RDMA_CM_EVENT_CONNECT_RESPONSE, 0, wish->private_data, wish->private_data_len);
}

int rdma_reject(struct rdma_cm_id *id, const void *data, uint8_t length) {
    return report(((struct id *)id)->peer, RDMA_CM_EVENT_REJECTED, BY_PEER, data, length);
}

int rdma_establish(struct rdma_cm_id *id) {
    return report(((struct id *)id)->peer, RDMA_CM_EVENT_ESTABLISHED, 0, "", 0);
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel) {}
void rdma_freeaddrinfo(struct rdma_addrinfo *found) {}
int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
                     struct rdma_addrinfo **found) { return -1; }
NOTHING(rdma_ack_cm_event, struct rdma_cm_event *event)
NOTHING(rdma_destroy_id, struct rdma_cm_id *id)
NOTHING(rdma_set_option, struct rdma_cm_id *id, int level, int name, void *value, size_t length)
NOTHING(rdma_listen, struct rdma_cm_id *id, int backlog)
NOTHING(rdma_notify, struct rdma_cm_id *id, enum ibv_event_type event)
