/* stream serve PORT: an echo server with a worker process for each connection.
 * stream ask HOST PORT PAUSE: sends messages of many sizes, PAUSE microseconds apart, and checks each
 * echo. It ends once the file `stop` exists. The file `bytes` holds how many have gone both ways. */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LONGEST = 40000 };

static unsigned char sent[LONGEST], received[LONGEST];

static int new_socket(void) {
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int))) err(1, "setsockopt");
    return fd;
}

static void echo(int fd) {
    ssize_t length;
    while ((length = read(fd, received, LONGEST)) > 0)
        if (write(fd, received, length) != length) err(1, "write");
    if (length < 0) err(1, "read");
    exit(0);
}

static void serve(struct sockaddr_in address) {
    int listener = new_socket();
    signal(SIGCHLD, SIG_IGN);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 8)) err(1, "listen");
    for (;;) {
        int fd = accept(listener, NULL, NULL);
        if (fork() == 0) echo(fd);
        close(fd);
    }
}

static void ask(struct sockaddr_in address, int pause) {
    int fd = new_socket(), progress = open("bytes", O_WRONLY | O_CREAT, 0644);
    unsigned long long total = 0, state = 1;
    char text[24];
    if (connect(fd, (void *)&address, sizeof address)) err(1, "connect");
    while (access("stop", F_OK) != 0) {
        int length = 1 + rand() % (rand() % 2 ? 100 : LONGEST);
        for (int i = 0; i < length; i++) sent[i] = (state = state * 6364136223846793005 + 1) >> 56;
        if (send(fd, sent, length, 0) != length) err(1, "send");
        if (recv(fd, received, length, MSG_WAITALL) != length) err(1, "recv");
        if (memcmp(sent, received, length)) errx(1, "a wrong byte after %llu", total);
        total += 2 * length;
        if (pwrite(progress, text, sprintf(text, "%-20llu\n", total), 0) < 0) err(1, "pwrite");
        usleep(pause);
    }
    if (shutdown(fd, SHUT_WR) || read(fd, received, 1) != 0) errx(1, "no clean end");
}

int main(int count, char **words) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(words[count == 3 ? 2 : 3]))};
    if (count == 3) serve(address);
    address.sin_addr.s_addr = inet_addr(words[2]);
    ask(address, atoi(words[4]));
}
