"""Both ends write 1.5 MB and then read: `serve PORT` or `ask PORT`. Prints the time of one swap."""

import socket
import sys
import time

LENGTH, SWAPS, WARM_UP = 1_500_000, 40, 200


def swap(peer: socket.socket, message: bytearray) -> None:
    peer.sendall(message)
    if peer.recv_into(message, len(message), socket.MSG_WAITALL) != len(message):
        raise EOFError


def main(mode: str, port: int) -> None:
    address = ("127.0.0.1", port)
    peer = socket.create_server(address).accept()[0] if mode == "serve" else socket.create_connection(address)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for _ in range(WARM_UP):
        swap(peer, bytearray(64))
    message, start = bytearray(LENGTH), time.perf_counter()
    for _ in range(SWAPS):
        swap(peer, message)
    print("ms", (time.perf_counter() - start) / SWAPS * 1000)


main(sys.argv[1], int(sys.argv[2]))
